//! Open devices, and the memory and addresses registered with them.

use std::ffi::CStr;
use std::net::Ipv6Addr;
use std::os::fd::RawFd;
use std::sync::{Arc, Once};
use std::{fs, io, slice};

use sheetbend_core::Memory;

use super::port::{Link, Port};
use super::{blank, checked, created, failed, sys};
use crate::Error;
use crate::driver::Sources;
use crate::os::mapping::Mapping;

/// Enough for any routed fabric.
const HOP_LIMIT: u8 = 64;

const NO_RDMA: &str = "use udp:// instead, or add a Soft-RoCE device with `rdma link add`";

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

/// Every GID of every active port. There is at least one.
pub(super) fn survey() -> Result<Vec<Port>, Error> {
    let (mut ports, mut problem) =
        (Vec::new(), Error::Rdma(format!("this host has no RDMA device; {NO_RDMA}")));
    find_device(|name, open| {
        problem = match open().and_then(|context| context.list_ports(name, &mut ports)) {
            Ok(()) => Error::Rdma(format!(
                "{name} has no active port; check the cable, the interface and the subnet manager"
            )),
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
            if port.state != sys::ibv_port_state::IBV_PORT_ACTIVE {
                continue;
            }
            for gid_index in (0..=u8::MAX).take(port.gid_tbl_len as usize) {
                let mut gid = sys::ibv_gid { raw: [0; 16] };
                // SAFETY: As above. Every variant of the union is plain bytes.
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
                let link = match port.link_layer {
                    sys::LINK_LAYER_ETHERNET if kind().is_ok_and(|it| it.contains("v1")) => {
                        Link::RoceV1
                    }
                    sys::LINK_LAYER_ETHERNET => Link::RoceV2,
                    _ => Link::InfiniBand,
                };
                let (lid, mtu) = (port.lid, 128 << port.active_mtu.clamp(1, 5));
                ports.push(Port { device: device.into(), number, gid_index, gid, link, lid, mtu });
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

/// An open device, with a protection domain and a completion channel.
pub(super) struct Device {
    pub(super) name: String,
    pub(super) limits: sys::ibv_device_attr,
    pub(super) domain: *mut sys::ibv_pd,
    pub(super) channel: *mut sys::ibv_comp_channel,
    context: Context,
}

// SAFETY: libibverbs is thread-safe, and its objects are not tied to a thread.
unsafe impl Send for Device {}
// SAFETY: As above.
unsafe impl Sync for Device {}

impl Device {
    pub(super) fn open(name: &str) -> Result<Arc<Self>, Error> {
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
        let (domain, channel) = (std::ptr::null_mut(), std::ptr::null_mut());
        let mut device =
            Self { name: name.into(), limits: context.limits()?, domain, channel, context };
        // SAFETY: The context is open, and the channel is read only once it exists.
        unsafe {
            device.domain =
                created("allocate a protection domain", sys::ibv_alloc_pd(device.context()))?;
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

    pub(super) fn context(&self) -> *mut sys::ibv_context {
        self.context.0
    }

    /// The completion channel, or the queue of asynchronous events.
    pub(super) fn source(&self, sources: Sources) -> RawFd {
        // SAFETY: The channel and the context live as long as the device.
        unsafe {
            if sources == Sources::Traffic {
                (*self.channel).fd
            } else {
                (*self.context()).async_fd
            }
        }
    }

    /// The next asynchronous event that is a failure: of one queue pair, or else of the device.
    /// A port that goes down or loses its address shows as silence, which the timeouts handle.
    pub(super) fn poll_failure(&self) -> Option<(Option<u32>, String)> {
        const CQ_ERR: u32 = 0;
        const QP_FATAL: u32 = 1;
        const QP_ACCESS_ERR: u32 = 3;
        const DEVICE_FATAL: u32 = 8;
        loop {
            let mut event = std::mem::MaybeUninit::<sys::ibv_async_event>::zeroed();
            let event = event.as_mut_ptr();
            // SAFETY: The event is a live local. Its kind is read as an integer, because a newer
            // library may give one that the bindings' enum lacks. A queue pair cannot be
            // destroyed before its event is acknowledged.
            let failure = unsafe {
                if sys::ibv_get_async_event(self.context(), event) != 0 {
                    return None;
                }
                let failure = match (&raw const (*event).event_type).cast::<u32>().read() {
                    QP_FATAL..=QP_ACCESS_ERR => Some((
                        Some((*(*event).element.qp).qp_num),
                        "reported a fatal error on the queue pair",
                    )),
                    CQ_ERR => Some((None, "reported a failed completion queue")),
                    DEVICE_FATAL => Some((None, "has failed")),
                    _ => None,
                };
                sys::ibv_ack_async_event(event);
                failure
            };
            if let Some((queue_pair, what)) = failure {
                return Some((queue_pair, format!("{} {what}", self.name)));
            }
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: Everything made from them holds the device, so is gone.
        unsafe {
            if !self.channel.is_null() {
                sys::ibv_destroy_comp_channel(self.channel);
            }
            if !self.domain.is_null() {
                sys::ibv_dealloc_pd(self.domain);
            }
        }
    }
}

/// Pages that the device may read and write, and that no peer can name.
pub(crate) struct Region {
    registration: *mut sys::ibv_mr,
    memory: Mapping,
    _device: Arc<Device>,
}

// SAFETY: As for `Device`.
unsafe impl Send for Region {}

impl Region {
    pub(super) fn new(device: &Arc<Device>, size: usize) -> Result<Self, Error> {
        let memory = Mapping::new(size)?;
        let access = sys::ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 as _;
        // SAFETY: The range is mapped until after it is deregistered.
        let registration =
            unsafe { sys::ibv_reg_mr(device.domain, memory.start().cast(), memory.size(), access) };
        Ok(Self {
            registration: created("register memory", registration)?,
            memory,
            _device: device.clone(),
        })
    }

    /// Names a range for a work request.
    pub(super) fn element(&self, offset: usize, length: u32) -> sys::ibv_sge {
        // SAFETY: The registration lives as long as the region.
        let lkey = unsafe { (*self.registration).lkey };
        sys::ibv_sge {
            addr: (self.memory.start().expose_provenance() + offset) as u64,
            length,
            lkey,
        }
    }
}

impl Memory for Region {
    fn size(&self) -> usize {
        self.memory.size()
    }

    #[inline]
    fn range(&self, offset: usize, length: usize) -> Option<&[u8]> {
        self.memory.range(offset, length)
    }

    #[inline]
    fn range_mut(&mut self, offset: usize, length: usize) -> Option<&mut [u8]> {
        self.memory.range_mut(offset, length)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: It was registered in `new`. The mapping is dropped afterwards.
        unsafe { sys::ibv_dereg_mr(self.registration) };
    }
}

/// The path from `port` to a GID and a LID. Without a GID it stays within the subnet.
pub(super) fn path(port: &Port, gid: [u8; 16], lid: u16, traffic_class: u8) -> sys::ibv_ah_attr {
    // SAFETY: It is a plain C structure.
    let mut path: sys::ibv_ah_attr = unsafe { blank() };
    (path.dlid, path.port_num, path.is_global) = (lid, port.number, (gid != [0; 16]).into());
    (path.grh.dgid, path.grh.sgid_index) = (sys::ibv_gid { raw: gid }, port.gid_index);
    (path.grh.hop_limit, path.grh.traffic_class) = (HOP_LIMIT, traffic_class);
    path
}

/// A resolved path, for UD sends.
pub(super) struct AddressHandle(pub(super) *mut sys::ibv_ah, Arc<Device>);

// SAFETY: As for `Device`.
unsafe impl Send for AddressHandle {}

impl AddressHandle {
    pub(super) fn new(device: &Arc<Device>, mut path: sys::ibv_ah_attr) -> Result<Self, Error> {
        // SAFETY: The domain lives as long as the device, and the pointer is to a live local.
        let handle = unsafe { sys::ibv_create_ah(device.domain, &mut path) };
        Ok(Self(created("find a path to the other end's GID", handle)?, device.clone()))
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        let Self(handle, _device) = self;
        // SAFETY: It was created in `new`, and its owner keeps it until its sends have completed.
        unsafe { sys::ibv_destroy_ah(*handle) };
    }
}
