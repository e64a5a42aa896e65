//! The portable dialect.

mod version_1;
mod version_2;

pub use self::version_1::*;
pub use self::version_2::*;
