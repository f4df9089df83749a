package main

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// A process is one node of a broker. Its folder holds its data, its log and its pid.
type process struct {
	folder      string
	words       []string
	environment []string
	// It outlives the test.
	kept bool
}

func (p *process) command(words ...string) *exec.Cmd {
	command := exec.Command(words[0], words[1:]...)
	command.Env = p.environment
	return command
}

func (p *process) start() error {
	log, err := os.OpenFile(filepath.Join(p.folder, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command := p.command(p.words...)
	command.Stdout, command.Stderr = log, log
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if p.kept {
		command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	}
	if err := command.Start(); err != nil {
		return err
	}
	go command.Wait()
	return os.WriteFile(filepath.Join(p.folder, "pid"), []byte(strconv.Itoa(command.Process.Pid)), 0o600)
}

// The pid, if it still belongs to a process that was started in this folder.
func (p *process) pid() (int, bool) {
	text, _ := os.ReadFile(filepath.Join(p.folder, "pid"))
	pid, _ := strconv.Atoi(string(text))
	output, err := os.Stat(fmt.Sprintf("/proc/%d/fd/1", pid))
	log, _ := os.Stat(filepath.Join(p.folder, "log"))
	return pid, err == nil && os.SameFile(output, log)
}

func (p *process) isRunning() bool {
	_, running := p.pid()
	return running
}

func (p *process) stop(signal syscall.Signal) error {
	pid, running := p.pid()
	if !running {
		return fmt.Errorf("the node in %s has ended", p.folder)
	}
	if err := syscall.Kill(pid, signal); err != nil {
		return err
	}
	if !eventually(time.Minute, func() bool { return !p.isRunning() }) {
		return fmt.Errorf("the node in %s does not stop", p.folder)
	}
	return nil
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// The first of so many free ports in a row, below those that the kernel gives to connections.
func freePorts(count int) int {
	for {
		first, free := 11_000+rand.IntN(4_000), 0
		for ; free < count; free++ {
			listener, err := net.Listen("tcp", loopback(first+free))
			if err != nil {
				break
			}
			listener.Close()
		}
		if free == count {
			return first
		}
	}
}

func eventually(patience time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
