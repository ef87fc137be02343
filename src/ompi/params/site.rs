//! The parameters of btl/tcp that our TCP lane follows. Open MPI's own defaults for them do not count.

use super::sources::Sources;
use crate::engine;
use crate::ompi::error::Error;
use crate::proto::select::{self, Ports, Site};

/// btl/tcp starts here unless it is told otherwise.
const FIRST_PORT: u16 = 1024;

/// The engine adds UCX's variables.
pub fn rules(sources: &Sources) -> Site {
    let (tcp_if_include, tcp_if_exclude) =
        (sources.of_tcp("if_include"), sources.of_tcp("if_exclude"));
    Site { tcp_if_include, tcp_if_exclude, ..Site::default() }
}

/// `typed` is `btl_uct_tcp_ports`.
pub fn tcp_ports(typed: &str, sources: &Sources) -> Result<Option<Ports>, Error> {
    let ports = || match Ports::parse("btl_uct_tcp_ports", typed)? {
        None => range_of_tcp(sources),
        ours => Ok(ours),
    };
    Ok(ports().map_err(engine::Error::from)?)
}

/// A rank has one port for both families, so IPv6's range counts only if IPv4 has none.
fn range_of_tcp(sources: &Sources) -> Result<Option<Ports>, select::Error> {
    for (first, count) in [
        ("btl_tcp_port_min_v4", "btl_tcp_port_range_v4"),
        ("btl_tcp_port_min_v6", "btl_tcp_port_range_v6"),
    ] {
        let number = |setting: &'static str| {
            let value = sources.of_tcp(&setting["btl_tcp_".len()..]);
            let number = (!value.is_empty()).then(|| value.parse::<u16>()).transpose();
            number.map_err(|_| select::Error::Ports { setting, value })
        };
        let (start, len) = (number(first)?.filter(|&port| port > 0), number(count)?);
        if start.or(len).is_some() {
            let start = start.unwrap_or(FIRST_PORT);
            let end = start.saturating_add(len.unwrap_or(u16::MAX).max(1) - 1);
            return Ok(Some(Ports { range: start..=end, setting: count }));
        }
    }
    Ok(None)
}
