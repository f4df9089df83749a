//! The values of flags and settings, read as people write them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use corelog_client::Position;
use corelog_protocol::{QualifiedName, check_name};

pub type Parsed<T> = Result<T, String>;

/// A limit, or none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit<T>(pub Option<T>);

const LONGEST_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 3600);
const LONGEST_LIFETIME: Duration = Duration::from_secs(36_525 * 24 * 3600);

/// A topic: `name` or `stream/name`.
pub fn name(text: &str) -> Parsed<String> {
    text.parse::<QualifiedName>().map(|name| name.to_string()).map_err(|error| error.message)
}

/// A consumer group: `name` or `stream/name`.
pub fn group(text: &str) -> Parsed<String> {
    QualifiedName::parse_group(text).map(|name| name.to_string()).map_err(|error| error.message)
}

pub fn stream_name(text: &str) -> Parsed<String> {
    check_name(text).map(|()| text.to_owned()).map_err(|error| error.message)
}

pub fn size(text: &str) -> Parsed<ByteSize> {
    text.trim().parse().map_err(|_| "expected a size such as 64MiB or 1.5 GB".to_owned())
}

pub fn timeout(text: &str) -> Parsed<Duration> {
    let timeout = humantime::parse_duration(text).map_err(|_| "expected a time with a unit, such as 500ms or 30s")?;
    if timeout.is_zero() || timeout > LONGEST_TIMEOUT {
        return Err("expected a time above zero, and of 30d at most".to_owned());
    }
    Ok(timeout)
}

/// A timeout, or no time at all.
pub fn delay(text: &str) -> Parsed<Duration> {
    humantime::parse_duration(text).ok().filter(Duration::is_zero).map_or_else(|| timeout(text), Ok)
}

/// How long a token or a certificate is valid.
pub fn lifetime(text: &str) -> Parsed<Duration> {
    let lifetime = humantime::parse_duration(text).map_err(|_| "expected a time with a unit, such as 12h or 90d")?;
    if lifetime.is_zero() || lifetime > LONGEST_LIFETIME {
        return Err("expected a time above zero, and of 100y at most".to_owned());
    }
    Ok(lifetime)
}

/// `HOST:PORT`, which is looked up each time it is used.
pub fn address(text: &str) -> Parsed<String> {
    let text = text.trim();
    let is_host = |host: &str| !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    let named = text.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok());
    if named || text.parse::<SocketAddr>().is_ok() {
        return Ok(text.to_owned());
    }
    Err(format!("{text:?} is not HOST:PORT, such as 10.0.0.1:7400, node1:7400 or [::1]:7400"))
}

pub fn servers(text: &str) -> Parsed<String> {
    Ok(text.split(',').map(address).collect::<Parsed<Vec<_>>>()?.join(","))
}

/// How the error of [`socket`] begins if a name cannot be resolved.
pub const LOOKUP_FAILED: &str = "cannot look up";

/// An address to listen on. A name is looked up now, and IPv4 is preferred.
pub fn socket(text: &str) -> Parsed<SocketAddr> {
    let found = address(text)?.to_socket_addrs().map_err(|error| format!("{LOOKUP_FAILED} {text:?}: {error}"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| format!("{text:?} has no address"))
}

/// `K=V`. The value may hold further `=`.
pub fn header(text: &str) -> Parsed<(String, String)> {
    let (key, value) = text.split_once('=').ok_or("expected K=V, such as source=web")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// A separator. `\t` is a tab, which is hard to type in a shell.
pub fn separator(text: &str) -> Parsed<String> {
    match text {
        "" => Err("the separator is empty".to_owned()),
        "\\t" => Ok("\t".to_owned()),
        _ => Ok(text.to_owned()),
    }
}

pub fn position(text: &str) -> Parsed<Position> {
    position_at(text.trim(), SystemTime::now()).ok_or_else(|| {
        "expected earliest, latest, an offset, last:N, a time such as 2026-01-31T08:00:00Z, or an age such as 15m"
            .to_owned()
    })
}

fn position_at(text: &str, now: SystemTime) -> Option<Position> {
    if let Some(count) = text.strip_prefix("last:") {
        return count.parse().ok().map(Position::Last);
    }
    let age = || humantime::parse_duration(text.trim_start_matches('-').trim_end_matches(" ago")).ok();
    let ago = || now.checked_sub(age()?).map(|time| time.max(SystemTime::UNIX_EPOCH));
    match text {
        "earliest" => Some(Position::Earliest),
        "latest" => Some(Position::Latest),
        "max-timestamp" => Some(Position::MaxTimestamp),
        _ => text.parse().ok().map(Position::Offset).or_else(|| time(text).or_else(ago).map(Position::Time)),
    }
}

/// An RFC 3339 time. The seconds or the whole time of day may be left out, and without a zone it is UTC.
pub fn time(text: &str) -> Option<SystemTime> {
    let (date, rest) = text.split_at_checked(10)?;
    let (clock, zone) = rest.split_at(rest.find(['+', '-', 'Z']).unwrap_or(rest.len()));
    let padding = "T00:00:00".get(clock.len()..).unwrap_or_default();
    let time = humantime::parse_rfc3339_weak(&format!("{date}{clock}{padding}")).ok()?;
    if matches!(zone, "" | "Z") {
        return Some(time);
    }
    let (sign, digits) = (zone.get(..1)?, zone.get(1..)?.replacen(':', "", 1));
    let digits = u64::from(digits.parse::<u16>().ok().filter(|_| digits.len() == 4)?);
    let shift = Duration::from_secs(digits / 100 * 3600 + digits % 100 * 60);
    match sign {
        "+" => time.checked_sub(shift),
        "-" => time.checked_add(shift),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn every_form_of_position_is_read() {
        let read = |text| position_at(text, at(1000));
        assert_eq!(read("earliest"), Some(Position::Earliest));
        assert_eq!(read("latest"), Some(Position::Latest));
        assert_eq!(read("0"), Some(Position::Offset(0)));
        assert_eq!(read("last:5"), Some(Position::Last(5)));
        assert_eq!(read("max-timestamp"), Some(Position::MaxTimestamp));
        assert_eq!(read("1970-01-02"), Some(Position::Time(at(86_400))));
        for age in ["10m", "-10m", "10m ago"] {
            assert_eq!(read(age), Some(Position::Time(at(400))));
        }
        for wrong in ["", "first", "-5", "last:", "last:-1", "01/02/2024", "1.5"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_time_keeps_its_zone() {
        for text in ["1970-01-02T03:00:00Z", "1970-01-02 03:00", "1970-01-02T05:30:00+02:30", "1970-01-01T22:00-0500"] {
            assert_eq!(time(text), Some(at(97_200)), "{text}");
        }
        assert_eq!(time("1970-01-02T03:00:00+2"), None);
    }

    #[test]
    fn sizes_and_times_read_as_people_write_them() {
        assert_eq!(size("64MiB"), Ok(ByteSize(64 << 20)));
        assert_eq!(size("1.5 GB"), Ok(ByteSize(1_500_000_000)));
        assert_eq!(timeout("7d"), Ok(Duration::from_secs(7 * 86_400)));
        assert_eq!(timeout("1.5s"), Ok(Duration::from_millis(1500)));
        assert!(size("1,5 GB").is_err() && timeout("30").is_err() && timeout("0s").is_err());
    }

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        assert_eq!(servers("a:1, [::1]:2").unwrap(), "a:1,[::1]:2");
        for wrong in ["", "a", ":1", "a:", "a:70000", "http://a:1", "a:1,"] {
            assert!(servers(wrong).unwrap_err().contains("HOST:PORT"), "{wrong}");
        }
    }
}
