//! What to do about a fault of the host. Errors and the diagnosis both quote these.

pub(crate) const LOCKED_MEMORY: &str = "raise it with `ulimit -l unlimited`, with `memlock` in \
    /etc/security/limits.conf, or with `LimitMEMLOCK=infinity` for a service";
pub(crate) const LINK: &str = "check the cable, `ip link` and, on InfiniBand, the subnet manager";
pub(crate) const ADDRESS: &str = "give the port's interface an IP address with `ip address add`";
