//! Names the linker scripts. Flags in Cargo's configuration would be lost to `RUSTFLAGS`.

fn main() {
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=memory.x");
    for script in ["memory.x", "link.x", "defmt.x"] {
        println!("cargo::rustc-link-arg=-T{script}");
    }
}
