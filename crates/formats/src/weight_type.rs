use std::fmt;

/// Declares the types from one table: the name, then a block's values and bytes.
macro_rules! weight_types {
    ($($variant:ident = $name:literal, $len:literal in $bytes:literal;)+) => {
        /// How a tensor's values are stored. Quantised types pack each row into fixed-size blocks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum WeightType {
            $($variant),+
        }

        impl WeightType {
            pub const ALL: [Self; [$($name),+].len()] = [$(Self::$variant),+];

            /// The name that ggml uses, and safetensors too for the float types.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }

            /// Values in one block; 1 for the float types.
            pub const fn block_len(self) -> usize {
                match self { $(Self::$variant => $len),+ }
            }

            /// Bytes in one block.
            pub const fn block_bytes(self) -> usize {
                match self { $(Self::$variant => $bytes),+ }
            }
        }
    };
}

weight_types! {
    F32 = "F32", 1 in 4;
    F16 = "F16", 1 in 2;
    BF16 = "BF16", 1 in 2;
    Q8_0 = "Q8_0", 32 in 34;
    Q4_0 = "Q4_0", 32 in 18;
    Q4_1 = "Q4_1", 32 in 20;
    Q5_0 = "Q5_0", 32 in 22;
    Q5_1 = "Q5_1", 32 in 24;
    Q2K = "Q2_K", 256 in 84;
    Q3K = "Q3_K", 256 in 110;
    Q4K = "Q4_K", 256 in 144;
    Q5K = "Q5_K", 256 in 176;
    Q6K = "Q6_K", 256 in 210;
    Iq4Nl = "IQ4_NL", 32 in 18;
    Iq4Xs = "IQ4_XS", 256 in 136;
    Mxfp4 = "MXFP4", 32 in 17;
}

impl WeightType {
    /// Bytes that hold `columns` values, which must be a whole number of blocks.
    pub const fn row_bytes(self, columns: usize) -> usize {
        columns / self.block_len() * self.block_bytes()
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|ty| ty.name() == name)
    }
}

impl fmt::Display for WeightType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
