//! Finds the names in a list of memory domains that match nothing on this node.

use super::list::{List, is_one_of};
use super::{DomainName, Error, Offer};

const KEYWORDS: &[&str] = &["auto", "all", "any", "none"];

/// A missing device is only a warning while something else matches, because one list serves nodes with
/// different devices.
pub(super) fn check_domains(
    list: &List,
    domains: &[DomainName],
    offers: &[Offer],
) -> Result<Vec<Error>, Error> {
    let working: Vec<&str> = offers.iter().flat_map(Offer::domain_names).collect();
    let is_device = |entry: &str| entry.contains(|c: char| c.is_ascii_digit());
    let works = |entry: &&String| {
        is_one_of(entry, KEYWORDS)
            || offers.iter().any(|offer| List::names_device(entry, &offer.domain_names(), offer))
    };
    let (found, missing): (Vec<_>, Vec<_>) = list.entries.iter().partition(works);
    let mut warnings = Vec::new();
    for entry in missing {
        let device = entry.split(':').next().unwrap_or_default();
        let idle = domains
            .iter()
            .find(|domain| domain.is_rdma() && domain.name.eq_ignore_ascii_case(device));
        let error = match idle {
            Some(domain) if !working.contains(&domain.name.as_str()) => {
                Error::PortDown(domain.name.clone())
            }
            _ if is_one_of(entry, DomainName::OF_A_NODE) => absent(entry),
            _ => list.unknown(entry, ["auto", "all", "none"].iter().chain(&working).copied()),
        };
        let may_be_elsewhere = is_device(entry) || is_one_of(entry, DomainName::OF_A_NODE);
        if !may_be_elsewhere || (found.is_empty() && !list.negated) {
            return Err(error);
        }
        if is_device(entry) && !list.negated && !found.iter().any(|entry| is_device(entry)) {
            warnings.push(match error {
                Error::Unknown { parameter, value, mut valid } => {
                    valid.retain(|name| !is_one_of(name, KEYWORDS));
                    Error::NotHere { parameter, value, present: valid }
                }
                other => other,
            });
        }
    }
    Ok(warnings)
}

fn absent(domain: &str) -> Error {
    let hint = match domain.to_lowercase().as_str() {
        "posix" => {
            "UCX hides posix/memory when /dev/shm is full or too small: free or enlarge it, or use tcp."
        }
        "cma" => {
            "UCX hides cma/memory when the kernel forbids process_vm_writev: allow that, or leave cma out."
        }
        "tcp" => "It needs a network interface that is up and has an address.",
        _ => "ucx_info -d lists those that UCX has.",
    };
    Error::Absent { domain: domain.into(), hint }
}
