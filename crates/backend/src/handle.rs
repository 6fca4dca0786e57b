//! Values that only the back end that made them can look into.

use std::any::Any;

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        pub struct $name(Box<dyn Any + Send + Sync>);

        impl $name {
            pub fn new<T: Any + Send + Sync>(inner: T) -> Self {
                Self(Box::new(inner))
            }

            /// Panics if another back end made this value.
            pub fn get<T: Any>(&self) -> &T {
                self.0.downcast_ref().expect(FOREIGN)
            }

            /// Panics if another back end made this value.
            pub fn get_mut<T: Any>(&mut self) -> &mut T {
                self.0.downcast_mut().expect(FOREIGN)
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
