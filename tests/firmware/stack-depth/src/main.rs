//! `stack-depth` reads `llvm-objdump --disassemble --no-show-raw-insn` of Thumb code on stdin. It
//! prints a bound on the stack that any call can need, then the chain of calls that needs it.
//!
//! A function's frame is taken to be all that it ever pushes, and a tail call to be a call. What
//! cannot be bounded that way is an error: recursion, or a stack pointer that is computed.
//!
//! The compiler shortens repeated calls by keeping the address in a register. Such a call is taken
//! to reach every function whose address is a constant in the code. So the bound does not hold for
//! code that keeps function pointers in its data, as the core does not.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

#[derive(Default)]
struct Function<'t> {
    name: &'t str,
    frame: u64,
    /// Addresses that it calls or jumps to.
    targets: BTreeSet<u64>,
    calls_register: bool,
}

/// By address.
type Functions<'t> = BTreeMap<u64, Function<'t>>;

fn main() -> Result<()> {
    let listing = std::io::read_to_string(std::io::stdin())?;
    let functions = parse(&listing)?;
    let chain = deepest(&functions)?;
    println!("{}", depth(&functions, &chain));
    for function in chain.iter().map(|address| &functions[address]) {
        println!("{:6} {}", function.frame, function.name);
    }
    Ok(())
}

fn parse(listing: &str) -> Result<Functions<'_>> {
    let (mut functions, mut constants) = (Functions::new(), Vec::new());
    for line in listing.lines() {
        if let Some((address, name)) = line.strip_suffix(">:").and_then(|it| it.split_once(" <")) {
            // `$d` and `$t` only mark where a function's tables start and end.
            if !name.starts_with('$') {
                functions.insert(number(address, 16)?, Function { name, ..Function::default() });
            }
        } else if let Some((_, word)) = line.split_once(".word\t") {
            // The lowest bit marks the address of Thumb code.
            constants.push(number(word, 16)? ^ 1);
        } else if let [_, mnemonic, operands, ..] = line.split('\t').collect::<Vec<_>>()[..]
            && let Some(function) = functions.values_mut().next_back()
        {
            let mnemonic = mnemonic.trim_end_matches(".w");
            let operands = operands.split('@').next().unwrap_or_default().trim();
            let place = || format!("in {}: {mnemonic} {operands}", function.name);
            let (bytes, target) = (growth(mnemonic, operands), target(mnemonic, operands));
            let (bytes, target) = (bytes.with_context(place)?, target.with_context(place)?);
            function.frame += bytes;
            function.targets.extend(target);
            function.calls_register |= is_indirect(mnemonic, operands);
        }
    }
    constants.retain(|address| functions.contains_key(address));
    for function in functions.values_mut().filter(|it| it.calls_register) {
        ensure!(!constants.is_empty(), "{} calls an unknown function", function.name);
        function.targets.extend(&constants);
    }
    Ok(functions)
}

/// How many bytes an instruction adds to the stack.
fn growth(mnemonic: &str, operands: &str) -> Result<u64> {
    let registers = || operands.split(',').count() as u64;
    Ok(if mnemonic.starts_with("push") {
        4 * registers()
    } else if let Some((_, offset)) = operands.split_once("[sp, #-") {
        number(offset.trim_end_matches([']', '!']), 10)?
    } else if mnemonic == "vpush" || operands.starts_with("sp!") {
        bail!("a way of pushing that is not known")
    } else if operands.starts_with("sp,")
        && !matches!(mnemonic.get(..3), Some("cmp" | "ldm" | "stm"))
    {
        let bytes = operands.trim_start_matches("sp, ").strip_prefix('#');
        match (mnemonic.get(..3), bytes) {
            (Some("sub"), Some(bytes)) => number(bytes, 10)?,
            (Some("add"), Some(_)) => 0,
            _ => bail!("the stack pointer is computed"),
        }
    } else {
        0
    })
}

fn is_indirect(mnemonic: &str, operands: &str) -> bool {
    mnemonic.starts_with("blx")
        || (mnemonic.starts_with("bx") && operands != "lr")
        || (operands.starts_with("pc,") && !operands.contains("[sp]"))
}

/// The address that an instruction may go to, if it names one.
fn target(mnemonic: &str, operands: &str) -> Result<Option<u64>> {
    let is_branch = mnemonic.starts_with('b') || mnemonic.starts_with("cb");
    let address = operands.split_once("0x").and_then(|(_, rest)| rest.split_once(" <"));
    address.filter(|_| is_branch).map(|(address, _)| number(address, 16)).transpose()
}

fn number(text: &str, radix: u32) -> Result<u64> {
    let (digits, radix) = text.strip_prefix("0x").map_or((text, radix), |digits| (digits, 16));
    u64::from_str_radix(digits, radix).with_context(|| format!("{text} is not a number"))
}

fn depth(functions: &Functions<'_>, chain: &[u64]) -> u64 {
    chain.iter().map(|address| functions[address].frame).sum()
}

fn deepest(functions: &Functions<'_>) -> Result<Vec<u64>> {
    let mut known = BTreeMap::new();
    for &address in functions.keys() {
        chain_from(address, functions, &mut known)?;
    }
    let chain = known.into_values().flatten().max_by_key(|chain| depth(functions, chain));
    chain.context("the listing has no functions")
}

/// `known` has `None` for the functions that are being visited.
fn chain_from(
    start: u64,
    functions: &Functions<'_>,
    known: &mut BTreeMap<u64, Option<Vec<u64>>>,
) -> Result<Vec<u64>> {
    let function = &functions[&start];
    if let Some(chain) = known.get(&start) {
        return chain.clone().with_context(|| format!("{} is recursive", function.name));
    }
    known.insert(start, None);
    let mut rest = Vec::new();
    for &target in &function.targets {
        let (&callee, _) = functions.range(..=target).next_back().context("a stray branch")?;
        if callee != start || target == start && function.frame > 0 {
            let chain = chain_from(callee, functions, known);
            let chain = chain.with_context(|| format!("called by {}", function.name))?;
            rest = std::cmp::max_by_key(rest, chain, |chain| depth(functions, chain));
        }
    }
    let chain = [vec![start], rest].concat();
    known.insert(start, Some(chain.clone()));
    Ok(chain)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Functions at 0x100, 0x200 and so on, from instructions that are parted by semicolons.
    fn bound(bodies: &[&str]) -> Result<u64> {
        let mut listing = String::new();
        for (body, place) in bodies.iter().zip(1..) {
            listing += &format!("{:08x} <f{place}>:\n", place * 0x100);
            for instruction in body.split("; ") {
                listing += &format!("  0:\t{}\n", instruction.replacen(' ', "\t", 1));
            }
        }
        let functions = parse(&listing)?;
        Ok(depth(&functions, &deepest(&functions)?))
    }

    #[test]
    fn frames_add_up_along_the_deepest_chain() {
        let caller = "push {r4, r7, lr}; sub sp, #20; bl 0x200 <f2>; beq.w 0x300 <f3>; add sp, #20";
        let (shallow, deep) = ("push {r7, lr}", "str r11, [sp, #-4]!; sub.w sp, sp, #600; bx lr");
        assert_eq!(bound(&[caller, shallow, deep]).unwrap(), 12 + 20 + 4 + 600);
    }

    #[test]
    fn storing_arguments_does_not_move_the_stack() {
        assert_eq!(bound(&["sub sp, #16; stm.w sp, {r0, r1}"]).unwrap(), 16);
    }

    #[test]
    fn a_call_through_a_register_may_reach_any_function_that_a_constant_names() {
        let bodies = ["push {lr}; blx r4; .word 0x201", "sub sp, #16", "sub sp, #18"];
        assert_eq!(bound(&bodies).unwrap(), 20);
    }

    #[test]
    fn a_loop_is_not_recursion() {
        assert_eq!(bound(&["push {r7, lr}; bne 0x102 <f1+0x2>"]).unwrap(), 8);
    }

    #[test]
    fn what_cannot_be_bounded_is_an_error() {
        assert!(bound(&["bl 0x200 <f2>", "bl 0x100 <f1>"]).is_err());
        for body in
            ["push {lr}; bl 0x100 <f1>", "blx r3", "bx r2", "sub.w sp, sp, r0", "mov sp, r4"]
        {
            assert!(bound(&[body]).is_err(), "{body}");
        }
    }
}
