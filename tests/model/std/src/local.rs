//! Thread-local values, one for each of the scheduler's tasks.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::thread::AccessError;

#[macro_export]
macro_rules! thread_local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr $(;)?) => {
        static $name: $crate::local::LocalKey<$type> = $crate::local::LocalKey(|| $value);
    };
}

pub struct LocalKey<T>(pub fn() -> T);

impl<T: 'static> LocalKey<T> {
    pub fn with<R>(&'static self, work: impl FnOnce(&T) -> R) -> R {
        type All = BTreeMap<(usize, usize), &'static dyn Any>;
        std::thread_local!(static ALL: RefCell<All> = RefCell::default());
        let key = (std::ptr::from_ref(self).addr(), shuttle::current::me().into());
        let make = || Box::leak(Box::new(self.0())) as &dyn Any;
        work(
            ALL.with_borrow_mut(|all| *all.entry(key).or_insert_with(make)).downcast_ref().unwrap(),
        )
    }

    /// These values are never destroyed.
    pub fn try_with<R>(&'static self, work: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        Ok(self.with(work))
    }
}

impl<T: Copy + 'static> LocalKey<Cell<T>> {
    pub fn get(&'static self) -> T {
        self.with(Cell::get)
    }

    pub fn set(&'static self, value: T) {
        self.replace(value);
    }

    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}
