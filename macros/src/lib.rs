//! Generates the kernels of monokern, and implements its macros. It has no API of its own.

mod cook_toom;
mod kernel_table;
mod module;
mod operator;
mod specialize;
mod transform;
mod unroll;

use proc_macro::TokenStream;
use syn::parse_macro_input;

/// Repeats a block with a constant index, as in `unroll!(row < ROWS <= 10 { ... })`.
///
/// The bound may be a const generic, so the literal after it says how large it can be. Unlike a
/// loop, this leaves the optimizer no choice about keeping an array in registers.
#[doc(hidden)]
#[proc_macro]
pub fn unroll(input: TokenStream) -> TokenStream {
    parse_macro_input!(input as unroll::Unroll).expand().into()
}

/// Instantiates every kernel for one instruction set, and defines its dispatch table, `KERNELS`.
///
/// The input is `features: "avx2,fma", vectors: [F32x8, F64x4], mr: [10, 6, 4], cost: COST`. The
/// `n`th of `mr` is the height of the tallest tile that is `n` vectors wide.
#[doc(hidden)]
#[proc_macro]
pub fn kernel_table(input: TokenStream) -> TokenStream {
    parse_macro_input!(input as kernel_table::KernelTable).expand().into()
}

/// Instantiates the tiles of a further GEMM microkernel, and defines its record, `name::GEMM`.
///
/// The fields are `name`, `features`, `vector`, `multiply`, `mr`, `packing` and `cost`.
#[doc(hidden)]
#[proc_macro]
pub fn microkernel(input: TokenStream) -> TokenStream {
    parse_macro_input!(input as kernel_table::Microkernel).expand().into()
}

/// Defines the Winograd transforms as straight-line vector code, and their list, `VARIANTS`.
#[doc(hidden)]
#[proc_macro]
pub fn winograd_transforms(_: TokenStream) -> TokenStream {
    transform::expand().into()
}

/// Derives the public forms of an operator's passes, and their rows in the runtime's table.
///
/// `#[operator(name)]` goes on the descriptor's `impl`. If the descriptor has options, `optional` or
/// `required` follows the name, to say whether its `new()` takes no arguments and is the `Default`.
///
/// A pass is a method marked `#[pass(...)]`. It takes the device, then raw views whose types say what
/// they are, and last its result, all of which it must write. The attribute lists these settings:
///
/// | setting | meaning |
/// | --- | --- |
/// | `y = rule` | The layout of a new output, from the layouts of the inputs. With `grads`, rules for `dweight` and `dbias` put those in the runtime. |
/// | `in_place = x` | The result may replace this input. |
/// | `given = x_shape as x` | The result's rule needs a shape from the caller, which the runtime takes from a tensor. |
///
/// The pass `forward` becomes `forward`, which returns its result, `forward_into` and
/// `forward_in_place`. If its result is optional, it becomes `forward_params_into` too. Any other
/// output that is not optional is returned before the result, in a tuple.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn operator(header: TokenStream, block: TokenStream) -> TokenStream {
    let expanded = operator::expand(&parse_macro_input!(header), parse_macro_input!(block));
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Generates the GPU kernels: an array with the PTX of each of `Kernel::all()`, as C strings.
#[cfg(feature = "ptx")]
#[doc(hidden)]
#[proc_macro]
pub fn ptx_kernels(_: TokenStream) -> TokenStream {
    let modules = monokern_ptx::Kernel::all().into_iter().map(|kernel| {
        let text = std::ffi::CString::new(kernel.ptx()).expect("PTX holds no zero byte");
        proc_macro2::Literal::c_string(&text)
    });
    quote::quote!([#(#modules),*]).into()
}

/// It is used as `monokern::nn::Module`.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    module::expand(&parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// It is used as `monokern::specialize!`.
#[proc_macro]
pub fn specialize(input: TokenStream) -> TokenStream {
    parse_macro_input!(input as specialize::Declarations).expand().into()
}
