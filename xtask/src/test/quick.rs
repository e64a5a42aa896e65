//! `cargo xtask test --quick`.

pub fn quick() -> anyhow::Result<()> {
    Ok(())
}
