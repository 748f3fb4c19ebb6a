//! The atomics and locks of the code that is checked under `loom`. In any other build they are the
//! ordinary ones.

#[cfg(not(all(test, loom)))]
pub(crate) use {
    arc_swap::{ArcSwap, Guard},
    parking_lot::{Condvar, Mutex, MutexGuard},
    std::sync::atomic::{AtomicU64, AtomicUsize},
};

#[cfg(all(test, loom))]
pub(crate) use self::modelled::*;

/// `loom`'s types, behind the interfaces of the ordinary ones.
#[cfg(all(test, loom))]
mod modelled {
    use std::ops::{Deref, DerefMut};
    use std::sync::Arc;
    use std::sync::atomic::Ordering::{Acquire, Release};

    pub use loom::sync::atomic::{AtomicU64, AtomicUsize};

    #[derive(Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    pub struct MutexGuard<'a, T>(&'a Mutex<T>, Option<loom::sync::MutexGuard<'a, T>>);

    impl<T> Mutex<T> {
        pub fn lock(&self) -> MutexGuard<'_, T> {
            MutexGuard(self, self.0.lock().ok())
        }
    }

    impl<T> MutexGuard<'_, T> {
        pub fn unlocked<R>(guard: &mut Self, act: impl FnOnce() -> R) -> R {
            guard.1 = None;
            let result = act();
            *guard = guard.0.lock();
            result
        }
    }

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.1.as_ref().unwrap()
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.1.as_mut().unwrap()
        }
    }

    #[derive(Default)]
    pub struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub fn wait<T>(&self, guard: &mut MutexGuard<T>) {
            guard.1 = self.0.wait(guard.1.take().unwrap()).ok();
        }

        pub fn notify_all(&self) {
            self.0.notify_all();
        }
    }

    /// Every value that was stored, and the position of the current one.
    pub struct ArcSwap<T>(parking_lot::Mutex<Vec<Arc<T>>>, AtomicUsize);

    pub type Guard<T> = Box<T>;

    impl<T> ArcSwap<T> {
        pub fn from_pointee(value: T) -> Self {
            Self(vec![Arc::new(value)].into(), AtomicUsize::new(0))
        }

        pub fn load(&self) -> Guard<Arc<T>> {
            Box::new(self.load_full())
        }

        pub fn load_full(&self) -> Arc<T> {
            let position = self.1.load(Acquire);
            self.0.lock()[position].clone()
        }

        pub fn store(&self, value: Arc<T>) {
            let position = self.0.lock().len();
            self.0.lock().push(value);
            self.1.store(position, Release);
        }
    }
}
