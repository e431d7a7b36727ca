//! The types of instructions and registers, and which of them go together.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
    /// A floating-point format that has no register type of its own.
    Alternate,
}

macro_rules! types {
    ($($variant:ident $name:literal $kind:ident $bits:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Type {
            $($variant,)*
        }

        impl Type {
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn kind(self) -> Kind {
                match self {
                    $(Self::$variant => Kind::$kind,)*
                }
            }

            pub fn bits(self) -> u32 {
                match self {
                    $(Self::$variant => $bits,)*
                }
            }
        }
    };
}

types! {
    Pred "pred" Predicate 1,
    B8 "b8" Bits 8, B16 "b16" Bits 16, B32 "b32" Bits 32, B64 "b64" Bits 64,
    U8 "u8" Unsigned 8, U16 "u16" Unsigned 16, U32 "u32" Unsigned 32, U64 "u64" Unsigned 64,
    S8 "s8" Signed 8, S16 "s16" Signed 16, S32 "s32" Signed 32, S64 "s64" Signed 64,
    F16 "f16" Float 16, F32 "f32" Float 32, F64 "f64" Float 64,
    Bf16 "bf16" Alternate 16, Tf32 "tf32" Alternate 32,
    F16x2 "f16x2" Alternate 32, Bf16x2 "bf16x2" Alternate 32,
}

use Type::*;

pub const BITS: &[Type] = &[B16, B32, B64];
pub const INTEGERS: &[Type] = &[U16, U32, U64, S16, S32, S64];
pub const FLOATS: &[Type] = &[F32, F64];
/// What `mov`, `selp`, `setp`, `ld` and `st` take.
pub const DATA: &[Type] = &[B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64];

impl Type {
    pub fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Unsigned | Kind::Signed)
    }

    /// The rows that a register of this type takes.
    pub fn rows(self) -> u32 {
        self.bits().div_ceil(32)
    }

    /// Whether an operand of this type may be a register of type `register`.
    pub fn accepts(self, register: Self) -> bool {
        self.bits() == register.bits() && self.agrees_with(register)
    }

    /// The looser rule of `ld`, `st` and `cvt`, whose integers may lie in wider registers.
    pub fn fits_in(self, register: Self) -> bool {
        let may_widen = |it: Self| it.is_integer() || it.kind() == Kind::Bits;
        let widens = may_widen(self) && may_widen(register) && self.bits() < register.bits();
        widens || self.accepts(register)
    }

    fn agrees_with(self, other: Self) -> bool {
        self == other
            || self.kind() == Kind::Bits
            || other.kind() == Kind::Bits
            || self.is_integer() && other.is_integer()
    }
}

/// Evaluates `$body` with `$T` as the Rust type that a `Type` maps to.
///
/// `unsigned` goes by width alone, for the operations that ignore signs.
macro_rules! with_type {
    (unsigned $T:ident = $type:expr, $body:expr) => {
        with_type!($T = $type.bits(), [8 | 16 => u16, 64 => u64, _ => u32], $body)
    };
    (integer $T:ident = $type:expr, $body:expr) => {
        with_type!($T = $type, [
            Type::S16 => i16, Type::S32 => i32, Type::S64 => i64,
            Type::U16 | Type::B16 => u16, Type::U32 | Type::B32 => u32, _ => u64
        ], $body)
    };
    (float $T:ident = $type:expr, $body:expr) => {
        with_type!($T = $type, [Type::F32 => f32, _ => f64], $body)
    };
    ($T:ident = $key:expr, [$($pattern:pat => $rust:ty),*], $body:expr) => {
        match $key {
            $($pattern => {
                type $T = $rust;
                $body
            })*
        }
    };
}
pub(super) use with_type;
