//! The board's clock, sleep and wake-ups.
//!
//! Interrupts stay masked, and no handler ever runs: a pending one only ends `wfi`. So nothing can
//! interrupt a hart that holds a lock.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use riscv::interrupt::{self, Interrupt};
use riscv::register::{mhartid, time};
use sheetbend_core::Instant;

/// The timer runs at 10 MHz.
const NANOS_PER_TICK: u64 = 100;

// The CLINT's registers for hart 0, and the PLIC's for its machine mode.
const SOFTWARE_INTERRUPT: usize = 0x0200_0000;
const TIMER_COMPARE: usize = 0x0200_4000;
const SOURCE_PRIORITY: usize = 0x0c00_0000;
const SOURCES_ENABLED: usize = 0x0c00_2000;
const CLAIM: usize = 0x0c20_0004;

/// The time since reset.
pub fn now() -> Instant {
    Instant::from_nanos(time::read64() * NANOS_PER_TICK)
}

/// Sleeps until the deadline, a [`wake`] or a device's interrupt. One that came since the last
/// sleep ends this one at once, so none is lost.
pub fn sleep_until(deadline: Instant) {
    let (hart, ticks) = (mhartid::read(), deadline.as_nanos().div_ceil(NANOS_PER_TICK));
    write(TIMER_COMPARE + 8 * hart, ticks as u32);
    write(TIMER_COMPARE + 8 * hart + 4, (ticks >> 32) as u32);
    for source in [Interrupt::MachineTimer, Interrupt::MachineSoft, Interrupt::MachineExternal] {
        // SAFETY: interrupts as a whole are never enabled, so no handler runs.
        unsafe { interrupt::enable_interrupt(source) };
    }
    riscv::asm::wfi();
    write(SOFTWARE_INTERRUPT + 4 * hart, 0);
}

/// Ends another hart's sleep, or starts it.
pub fn wake(hart: usize) {
    write(SOFTWARE_INTERRUPT + 4 * hart, 1);
}

/// Lets one device's interrupt wake hart 0.
pub(crate) fn wake_on(source: usize) {
    write(SOURCE_PRIORITY + 4 * source, 1);
    write(SOURCES_ENABLED, 1 << source);
}

/// Clears a device's interrupt, once the device itself has been told.
pub(crate) fn complete_interrupt() {
    // SAFETY: the address is a register of the PLIC.
    write(CLAIM, unsafe { (CLAIM as *const u32).read_volatile() });
}

/// The fences keep the write in order with what the harts do in memory.
fn write(register: usize, value: u32) {
    riscv::asm::fence();
    // SAFETY: every caller gives a register of the CLINT or the PLIC, which affect no memory.
    unsafe { (register as *mut u32).write_volatile(value) };
    riscv::asm::fence();
}

// Hart 0 initialises RAM. Any other stays here until it is woken, which must be after that.
core::arch::global_asm!(
    ".section .init.mp_hook, \"ax\"",
    ".global _mp_hook",
    "_mp_hook:",
    "   beqz a0, 2f",
    "   csrsi mie, {software}",
    "1: wfi",
    "   csrr t0, mip",
    "   andi t0, t0, {software}",
    "   beqz t0, 1b",
    "   fence",
    "2: seqz a0, a0",
    "   ret",
    software = const 1 << Interrupt::MachineSoft as usize,
);

/// Keeps two harts' log lines apart.
struct AcrossHarts;

critical_section::set_impl!(AcrossHarts);

const NOBODY: usize = usize::MAX;

/// The hart that is in the section.
static HOLDER: AtomicUsize = AtomicUsize::new(NOBODY);

// SAFETY: no handler ever runs, so excluding the other harts excludes everything. A section inside
// another leaves the lock to the outer one.
unsafe impl critical_section::Impl for AcrossHarts {
    unsafe fn acquire() -> bool {
        let hart = mhartid::read();
        let is_outermost = HOLDER.load(Relaxed) != hart;
        while is_outermost && HOLDER.compare_exchange(NOBODY, hart, Acquire, Relaxed).is_err() {
            core::hint::spin_loop();
        }
        is_outermost
    }

    unsafe fn release(is_outermost: bool) {
        if is_outermost {
            HOLDER.store(NOBODY, Release);
        }
    }
}

defmt::timestamp!("{=u64:us} hart {=usize}", now().as_nanos() / 1000, mhartid::read());
