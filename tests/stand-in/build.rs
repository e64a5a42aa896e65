//! Names the library as the driver is named.

fn main() {
    if std::env::var_os("CARGO_CFG_WINDOWS").is_some() {
        return;
    }
    // Tests rename entry points in the file, so it must not look its own up by name.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic");
    // Once a test has loaded it by its path, the loader gives it to whoever asks for the driver.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so.1");
}
