//! Components and their memory domains.

use super::status::{check, explained};
use super::{Extensible, c_string, spellings, text};
use crate::lane::Error;
use crate::proto::select::{DomainName, Resource, TCP, UCX_TCP};
use std::ptr;
use std::sync::Arc;
use ucx_sys::{self as sys, ucx};

type Attempt = Result<Arc<Domain>, Error>;

pub struct Domain {
    pub(super) component: sys::uct_component_h,
    pub(super) raw: sys::uct_md_h,
    pub(super) attributes: sys::uct_md_attr,
}

// SAFETY: UCT's memory domains are shared by workers of any thread, and lock what they change.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    /// Every domain of this machine. None is opened.
    pub fn names() -> Result<Vec<DomainName>, Error> {
        Ok(listed()?.into_iter().map(|(_, name)| name).collect())
    }

    /// Opens those of the machine's domains that are in `names`.
    pub fn open_all(names: &[DomainName]) -> Result<Vec<(DomainName, Attempt)>, Error> {
        let wanted = listed()?.into_iter().filter(|(_, name)| names.contains(name));
        Ok(wanted.map(|(component, name)| (name.clone(), Self::open(component, &name))).collect())
    }

    fn open(component: sys::uct_component_h, name: &DomainName) -> Result<Arc<Self>, Error> {
        let (mut config, mut raw) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the component is static, and the configuration is released after its last use.
        unsafe {
            explained(|| {
                ucx().uct_md_config_read(component, ptr::null(), ptr::null(), &mut config)
            })?;
            // Before 1.16 the IB domain has a cache of its own, which would install memory hooks.
            if name.component == "ib" {
                ucx().uct_config_modify(config.cast(), c"REG_METHODS".as_ptr(), c"direct".as_ptr());
            }
            let opened = explained(|| {
                ucx().uct_md_open(component, c_string(&name.name).as_ptr(), config, &mut raw)
            });
            ucx().uct_config_release(config.cast());
            opened?;
        }
        let mut domain = Self { component, raw, attributes: Default::default() };
        let mut attributes = Extensible::<sys::uct_md_attr>::default();
        // SAFETY: the domain is open, and the output has room.
        check(unsafe { ucx().uct_md_query(raw, attributes.as_mut_ptr()) })?;
        domain.attributes = attributes.value;
        Ok(Arc::new(domain))
    }

    /// The value of one of a transport's `UCX_*` variables, from the environment or from `ucx.conf`.
    pub fn setting(&self, transport: &str, name: &str) -> Option<String> {
        let (mut config, mut value, none) = (ptr::null_mut(), [0; 64], ptr::null());
        // SAFETY: the domain is open, the output has its length, and the configuration is released last.
        unsafe {
            let read = ucx().uct_md_iface_config_read;
            explained(|| read(self.raw, c_string(transport).as_ptr(), none, none, &mut config))
                .ok()?;
            let is_known = spellings(transport, name).iter().any(|name| {
                let (name, room) = (c_string(name), value.len());
                ucx().uct_config_get(config.cast(), name.as_ptr(), value.as_mut_ptr(), room)
                    == sys::UCS_OK
            });
            ucx().uct_config_release(config.cast());
            is_known.then(|| text(&value))
        }
    }

    pub fn resources(&self) -> Result<Vec<Resource>, Error> {
        let (mut list, mut count) = (ptr::null_mut(), 0);
        // SAFETY: the domain is open, and UCT returns `count` entries that are ours to release.
        unsafe {
            explained(|| ucx().uct_md_query_tl_resources(self.raw, &mut list, &mut count))?;
            let found = (0..count as usize).map(|index| &*list.add(index)).map(|entry| Resource {
                transport: Some(text(&entry.tl_name))
                    .filter(|name| name != TCP)
                    .unwrap_or(UCX_TCP.into()),
                device: text(&entry.dev_name),
                on_node: matches!(
                    entry.dev_type,
                    sys::UCT_DEVICE_TYPE_SHM | sys::UCT_DEVICE_TYPE_SELF
                ),
            });
            let found = found.collect();
            ucx().uct_release_tl_resource_list(list);
            Ok(found)
        }
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: everything made from the domain holds an `Arc` of it, so all that is gone.
        unsafe { ucx().uct_md_close(self.raw) }
    }
}

fn listed() -> Result<Vec<(sys::uct_component_h, DomainName)>, Error> {
    let (mut list, mut count) = (ptr::null_mut(), 0);
    // SAFETY: UCT returns `count` handles, which outlive the list.
    let components: Vec<_> = unsafe {
        explained(|| ucx().uct_query_components(&mut list, &mut count))?;
        let components = (0..count as usize).map(|index| *list.add(index)).collect();
        ucx().uct_release_component_list(list);
        components
    };
    let mut found = Vec::new();
    for component in components {
        let mut query = Extensible::<sys::uct_component_attr>::default();
        query.value.field_mask = (sys::UCT_COMPONENT_ATTR_FIELD_NAME
            | sys::UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT)
            .into();
        // SAFETY: the mask names only fields that are there.
        explained(|| unsafe { ucx().uct_component_query(component, query.as_mut_ptr()) })?;
        // UCT lists the domains again without being told our length, so leave room for new ones.
        let count = query.value.md_resource_count as usize;
        let mut domains = vec![sys::uct_md_resource_desc::default(); count + 16];
        query.value.field_mask = sys::UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES.into();
        query.value.md_resources = domains.as_mut_ptr();
        if count > 0 {
            // SAFETY: the array has room for the count just returned.
            explained(|| unsafe { ucx().uct_component_query(component, query.as_mut_ptr()) })?;
        }
        for domain in &domains[..count] {
            found.push((
                component,
                DomainName { component: text(&query.value.name), name: text(&domain.md_name) },
            ));
        }
    }
    Ok(found)
}
