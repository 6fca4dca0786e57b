//! Values that only the back end that made them can look into.

use std::any::Any;

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        pub struct $name {
            inner: Box<dyn Any + Send + Sync>,
            device: usize,
        }

        impl $name {
            pub fn new<T: Any + Send + Sync>(inner: T) -> Self {
                Self { inner: Box::new(inner), device: 0 }
            }

            /// Notes which of a model's back ends made it. They take no notice themselves.
            pub fn on(self, device: usize) -> Self {
                Self { device, ..self }
            }

            pub fn device(&self) -> usize {
                self.device
            }

            /// Panics if another back end made this value.
            pub fn get<T: Any>(&self) -> &T {
                self.inner.downcast_ref().expect(FOREIGN)
            }

            /// Panics if another back end made this value.
            pub fn get_mut<T: Any>(&mut self) -> &mut T {
                self.inner.downcast_mut().expect(FOREIGN)
            }
        }
    };
}

const FOREIGN: &str = "a handle is used only with the back end that made it";

handle! {
    /// A weight matrix, in its own precision.
    Matrix
}
handle! {
    /// A norm's weight or a bias.
    Vector
}
handle! {
    /// Activations: one row of floats per token.
    Buffer
}
handle! {
    /// One layer's pages of keys and values.
    Cache
}
