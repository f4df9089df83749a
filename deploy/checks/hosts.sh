# shellcheck shell=bash
# Debian hosts for a rehearsal. Each boots systemd in namespaces of its own, on an overlay of one image, and is joined
# to the caller by a bridge. The caller has its own network and mount namespaces, and sets $image and $work.
# shellcheck disable=SC2154

declare -A inits=()
cgroup=$(findmnt -n -t cgroup2 -o TARGET | head -n 1)$(sed -n 's/^0:://p' /proc/self/cgroup)/corelog-rehearsal-$$

make_image() {
    local packages=systemd,systemd-sysv,dbus,adduser,python3,python3-apt,xz-utils,openssh-server,prometheus
    debootstrap --variant=minbase --include=$packages bookworm "$1" >/dev/null
    systemctl --quiet --root="$1" disable prometheus
    touch "$1/.complete"
}

make_network() {
    ip link set lo up
    ip link add bridge type bridge
    ip address add 192.0.2.254/24 dev bridge
    ip address add 2001:db8::254/64 dev bridge nodad
    ip link set bridge up
    mkdir -p /run/netns
    mount -t tmpfs tmpfs /run/netns
    printf '192.0.2.%s node%s\n' 1 1 2 2 3 3 4 4 >"$work/hosts"
    mount --bind "$work/hosts" /etc/hosts
    ssh-keygen -q -t ed25519 -N '' -f "$work/key"
    echo "* $(cat "$image/etc/ssh/ssh_host_ed25519_key.pub")" >"$work/known_hosts"
}

# Runs as process 1 of a new host. What would reach the kernel that all share is read-only or withheld.
init() {
    set -e
    cd "$1"
    hostname "$2"
    mount -t proc proc proc
    mount --bind -o ro proc/sys proc/sys
    mount -t sysfs -o ro sysfs sys
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    mount -t tmpfs -o mode=755 tmpfs dev
    cp -a /dev/{null,zero,full,random,urandom,tty} dev
    mkdir dev/pts
    mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
    ln -s pts/ptmx dev/ptmx
    pivot_root . mnt
    hash -r
    umount --lazy /mnt
    exec env -i container=rehearsal /usr/bin/setpriv --bounding-set=-sys_time,-sys_module,-sys_rawio /lib/systemd/systemd
}

# boot NAME N: a host at 192.0.2.N and 2001:db8::N. The names node1 to node4 are known everywhere.
boot() {
    local name=$1 home=$work/$1
    mkdir -p "$home"/{upper,scratch,root} "$cgroup/$name"
    mount -t overlay -o "lowerdir=$image,upperdir=$home/upper,workdir=$home/scratch" overlay "$home/root"
    install -D -m 600 "$work/key.pub" "$home/root/root/.ssh/authorized_keys"
    echo "$name" >"$home/root/etc/hostname"
    # As Debian's installer has it, a host's own name is a loopback address.
    printf '%s\n' '127.0.0.1 localhost' "127.0.1.1 $name" >"$home/root/etc/hosts"
    grep -v " $name$" "$work/hosts" >>"$home/root/etc/hosts"

    ip netns add "$name"
    ip link add "to-$name" master bridge up type veth peer name eth0 netns "$name"
    ip -n "$name" address add "192.0.2.$2/24" dev eth0
    ip -n "$name" address add "2001:db8::$2/64" dev eth0 nodad
    ip -n "$name" link set eth0 up

    (
        echo $BASHPID >"$cgroup/$name/cgroup.procs"
        exec setsid nsenter --net="/run/netns/$name" unshare --mount --uts --ipc --cgroup --pid --kill-child \
            bash -c "$(declare -f init); init \"\$@\"" init "$home/root" "$name"
    ) </dev/null >"$home/boot.log" 2>&1 &
    inits[$name]=$!
}

# on NAME COMMAND...
on() {
    local init
    init=$(pgrep -P "${inits[$1]}")
    env -i PATH=/usr/sbin:/usr/bin "$(command -v nsenter)" --target "$init" --all --root --wd "${@:2}"
}

halt_hosts() {
    local name
    for name in "${!inits[@]}"; do
        # The end of process 1 ends every process of the host, and `unshare` waits for that.
        pkill -KILL -P "${inits[$name]}" || true
        wait "${inits[$name]}" 2>/dev/null || true
        umount "$work/$name/root"
    done
    [[ ! -d $cgroup ]] || find "$cgroup" -depth -type d -delete
}
