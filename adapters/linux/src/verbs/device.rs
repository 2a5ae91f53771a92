//! Finding and opening devices, and their asynchronous events.

use std::ffi::CStr;
use std::net::Ipv6Addr;
use std::os::fd::RawFd;
use std::sync::{Arc, Once};
use std::{fs, io, slice};

use super::{blank, checked, created, failed, sys};
use crate::base::device::{DeviceInfo, Link};
use crate::base::error::Error;
use crate::os::poll::Sources;

const NO_RDMA: &str = "use udp:// instead, or add a Soft-RoCE device with `rdma link add`";

/// One entry of a port's GID table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Port {
    pub(crate) device: String,
    pub(crate) number: u8,
    pub(crate) is_active: bool,
    pub(crate) gid_index: u8,
    pub(crate) gid: Ipv6Addr,
    pub(crate) link: Link,
    pub(crate) lid: u16,
    /// The active MTU in bytes.
    pub(crate) mtu: u16,
    /// The most bytes in one work request.
    pub(crate) max_message: u32,
}

impl Port {
    pub(super) fn is_usable(&self) -> bool {
        self.is_active && !self.gid.is_unspecified()
    }

    pub(crate) fn info(&self, max_inline: u32) -> DeviceInfo {
        let Self { number: port, gid_index, gid, mtu, .. } = *self;
        DeviceInfo { name: self.device.clone(), port, gid_index, gid, mtu, max_inline }
    }
}

/// Calls `visit` with the name of each device, and a way to open it, until it returns something.
fn find_device<T>(
    mut visit: impl FnMut(&str, &dyn Fn() -> Result<Context, Error>) -> Option<T>,
) -> Result<Option<T>, Error> {
    let mut count = 0;
    // SAFETY: The pointer is to a live local.
    let list = unsafe { sys::ibv_get_device_list(&mut count) };
    if list.is_null() {
        return Err(Error::Rdma(match io::Error::last_os_error().raw_os_error() {
            Some(libc::ENOSYS) => format!("this host has no RDMA: its kernel has no verbs support; {NO_RDMA}"),
            Some(libc::EOPNOTSUPP) => "this host has no RDMA: libibverbs is not installed; install ibverbs-providers, or use udp://".into(),
            _ => return Err(failed("list the RDMA devices", &io::Error::last_os_error())),
        }));
    }
    // SAFETY: The list has `count` devices, which are valid until it is freed.
    let found = unsafe { slice::from_raw_parts(list, count as usize) }.iter().find_map(|&device| {
        // SAFETY: The device is valid, and its name is a C string inside it.
        let name = unsafe { CStr::from_ptr(sys::ibv_get_device_name(device)) }.to_string_lossy();
        let open = || {
            // SAFETY: The device is valid, and a context outlives the list.
            let context = unsafe { sys::ibv_open_device(device) };
            created(&format!("open {name}"), context).map(Context)
        };
        visit(&name, &open)
    });
    // SAFETY: Nothing refers to the list any more.
    unsafe { sys::ibv_free_device_list(list) };
    Ok(found)
}

/// Every GID of every port, and one blank entry for a port without any. There is at least one.
pub(crate) fn list_ports() -> Result<Vec<Port>, Error> {
    let (mut ports, mut problem) =
        (Vec::new(), Error::Rdma(format!("this host has no RDMA device; {NO_RDMA}")));
    find_device(|name, open| {
        problem = match open().and_then(|context| context.list_ports(name, &mut ports)) {
            Ok(()) => Error::Rdma(format!("{name} has no port")),
            Err(error) => error,
        };
        None::<()>
    })?;
    if ports.is_empty() { Err(problem) } else { Ok(ports) }
}

struct Context(*mut sys::ibv_context);

impl Context {
    fn limits(&self) -> Result<sys::ibv_device_attr, Error> {
        // SAFETY: It is a plain C structure, and the context is open.
        unsafe {
            let mut limits = blank();
            checked("query the RDMA device", sys::ibv_query_device(self.0, &mut limits))?;
            Ok(limits)
        }
    }

    fn list_ports(&self, device: &str, ports: &mut Vec<Port>) -> Result<(), Error> {
        for number in 1..=self.limits()?.phys_port_cnt {
            // SAFETY: It is a plain C structure.
            let mut port: sys::ibv_port_attr = unsafe { blank() };
            // SAFETY: The context is open, and the pointer is to a live local.
            checked("query an RDMA port", unsafe { sys::query_port(self.0, number, &mut port) })?;
            let is_ethernet = port.link_layer == sys::LINK_LAYER_ETHERNET;
            let (before, entry) = (
                ports.len(),
                Port {
                    device: device.into(),
                    number,
                    is_active: port.state == sys::ibv_port_state::IBV_PORT_ACTIVE,
                    gid_index: 0,
                    gid: Ipv6Addr::UNSPECIFIED,
                    link: if is_ethernet { Link::RoceV2 } else { Link::InfiniBand },
                    lid: port.lid,
                    mtu: 128 << port.active_mtu.clamp(1, 5),
                    max_message: port.max_msg_sz,
                },
            );
            for gid_index in (0..=u8::MAX).take(port.gid_tbl_len as usize) {
                let mut gid = sys::ibv_gid { raw: [0; 16] };
                // SAFETY: The context is open, and every variant of the union is plain bytes.
                let gid = unsafe {
                    sys::ibv_query_gid(self.0, number, gid_index.into(), &mut gid);
                    Ipv6Addr::from(gid.raw)
                };
                // A hole reads as zeros, or on InfiniBand as the subnet prefix alone.
                if gid.to_bits() as u64 == 0 {
                    continue;
                }
                // Only sysfs gives the type with both bindings.
                let kind = || {
                    fs::read_to_string(format!(
                        "/sys/class/infiniband/{device}/ports/{number}/gid_attrs/types/{gid_index}"
                    ))
                };
                let is_v1 = is_ethernet && kind().is_ok_and(|it| it.contains("v1"));
                let link = if is_v1 { Link::RoceV1 } else { entry.link };
                ports.push(Port { gid_index, gid, link, ..entry.clone() });
            }
            if ports.len() == before {
                ports.push(entry);
            }
        }
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: Everything made from the context holds it, so is gone.
        unsafe { sys::ibv_close_device(self.0) };
    }
}

/// An open device, with a completion channel.
pub(crate) struct Device {
    pub(crate) name: String,
    pub(crate) limits: sys::ibv_device_attr,
    pub(crate) channel: *mut sys::ibv_comp_channel,
    context: Context,
}

// SAFETY: libibverbs is thread-safe, and its objects are not tied to a thread.
unsafe impl Send for Device {}
// SAFETY: As above.
unsafe impl Sync for Device {}

impl Device {
    pub(crate) fn open(name: &str) -> Result<Arc<Self>, Error> {
        static FORK: Once = Once::new();
        // SAFETY: The calls take no arguments. The second fails harmlessly if the application has
        // registered memory already.
        FORK.call_once(|| unsafe {
            if sys::ibv_is_fork_initialized() != sys::IBV_FORK_UNNEEDED {
                sys::ibv_fork_init();
            }
        });
        let context = find_device(|found, open| (found == name).then(open))?;
        let context =
            context.ok_or_else(|| Error::Rdma(format!("the RDMA device {name} has gone")))??;
        let channel = std::ptr::null_mut();
        let mut device = Self { name: name.into(), limits: context.limits()?, channel, context };
        // SAFETY: The context is open, and the channel is read only once it exists.
        unsafe {
            device.channel = created(
                "create a completion channel",
                sys::ibv_create_comp_channel(device.context()),
            )?;
            for fd in [device.source(Sources::Traffic), device.source(Sources::Rare)] {
                checked(
                    "make an event queue non-blocking",
                    libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK),
                )?;
            }
        }
        Ok(Arc::new(device))
    }

    pub(crate) fn context(&self) -> *mut sys::ibv_context {
        self.context.0
    }

    /// The completion channel, or the queue of asynchronous events.
    pub(crate) fn source(&self, sources: Sources) -> RawFd {
        // SAFETY: The channel and the context live as long as the device.
        unsafe {
            if sources == Sources::Traffic {
                (*self.channel).fd
            } else {
                (*self.context()).async_fd
            }
        }
    }

    /// The next asynchronous event that matters.
    pub(crate) fn poll_event(&self) -> Option<DeviceEvent> {
        const CQ_ERR: u32 = 0;
        const QP_FATAL: u32 = 1;
        const QP_REQ_ERR: u32 = 2;
        const QP_ACCESS_ERR: u32 = 3;
        const DEVICE_FATAL: u32 = 8;
        const PORT_ACTIVE: u32 = 9;
        const PORT_ERR: u32 = 10;
        const LID_CHANGE: u32 = 11;
        const GID_CHANGE: u32 = 18;
        loop {
            let mut event = std::mem::MaybeUninit::<sys::ibv_async_event>::zeroed();
            let event = event.as_mut_ptr();
            // SAFETY: The event is a live local. Its kind is read as an integer, because a newer
            // library may give one that the bindings' enum lacks. A queue pair cannot be
            // destroyed before its event is acknowledged.
            let (kind, queue_pair) = unsafe {
                if sys::ibv_get_async_event(self.context(), event) != 0 {
                    return None;
                }
                let kind = (&raw const (*event).event_type).cast::<u32>().read();
                let is_about_queue_pair = (QP_FATAL..=QP_ACCESS_ERR).contains(&kind);
                let queue_pair = is_about_queue_pair.then(|| (*(*event).element.qp).qp_num);
                sys::ibv_ack_async_event(event);
                (kind, queue_pair)
            };
            let (is_failure, what) = match kind {
                CQ_ERR => (true, "reported a failed completion queue"),
                QP_FATAL => (true, "reported a fatal error on the queue pair"),
                QP_REQ_ERR => (true, "refused an invalid request from the other end"),
                QP_ACCESS_ERR => (true, "refused the other end memory that it was not granted"),
                DEVICE_FATAL => (true, "has failed"),
                PORT_ACTIVE => (false, "has a port that came up"),
                PORT_ERR => (false, "has a port that went down"),
                LID_CHANGE | GID_CHANGE => (false, "has a port whose addresses changed"),
                _ => continue,
            };
            let cause = format!("{} {what}", self.name);
            tracing::warn!(queue_pair, "{cause}");
            return Some(if is_failure {
                DeviceEvent::Failure(queue_pair, cause)
            } else {
                DeviceEvent::Change
            });
        }
    }
}

pub(crate) enum DeviceEvent {
    /// Of one queue pair, or else of all on the device.
    Failure(Option<u32>, String),
    /// What was found out about a port may be stale. Streams on it may well survive; those that
    /// do not fall silent, which the timeouts handle.
    Change,
}

impl Drop for Device {
    fn drop(&mut self) {
        if !self.channel.is_null() {
            // SAFETY: Its completion queues hold the device, so are gone.
            unsafe { sys::ibv_destroy_comp_channel(self.channel) };
        }
    }
}
