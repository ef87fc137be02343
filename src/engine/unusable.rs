//! Devices that are down or cannot be opened. A job goes on without them if it can, with one warning.

use super::error::Error;
use crate::proto::select::{self, DomainName, Filter, Plan};

/// Each domain that failed, or one of whose transports did, and how.
pub struct Unusable(pub Vec<(DomainName, select::Error)>);

impl Unusable {
    /// The failure that stops the job: that of a device which the user has named, if no other NIC works.
    pub fn fatal(&self, filter: &Filter, plan: Option<&Plan>) -> Option<select::Error> {
        let has_nic = plan.is_some_and(|plan| plan.lanes.iter().any(|lane| lane.class.is_nic()));
        let is_fatal = |(domain, error): &&(DomainName, _)| {
            domain.is_rdma()
                && filter.names(domain)
                && !has_nic
                && matches!(error, select::Error::Open { .. })
        };
        self.0.iter().find(is_fatal).map(|(_, error)| error.clone())
    }

    /// Lines for the report, on the domains that made no offer.
    pub fn losers(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(domain, error)| format!("{}: {}", domain.name, why(error)))
    }

    /// It names the RDMA devices that should have had a lane.
    pub fn warning(&self, filter: &Filter, plan: Option<&Plan>, host: &str) -> Option<Error> {
        let is_used = |domain: &DomainName| {
            plan.is_some_and(|plan| plan.lanes.iter().any(|lane| lane.offer.domain == *domain))
        };
        let mut missed: Vec<_> = self
            .0
            .iter()
            .filter(|(domain, _)| filter.expects(domain) && !is_used(domain))
            .collect();
        missed.sort_by_key(|(domain, _)| &domain.name);
        missed.dedup_by_key(|(domain, _)| domain);
        let devices: Vec<_> = missed
            .iter()
            .map(|(domain, error)| format!("{}: {}", domain.name, why(error)))
            .collect();
        (!devices.is_empty()).then(|| Error::UnusableDevices { host: host.into(), devices })
    }
}

fn why(error: &select::Error) -> String {
    match error {
        select::Error::Open { cause, .. } => format!("it could not be opened: {cause}"),
        _ => "its link is down".into(),
    }
}
