//! The methods of a declared type.

use proc_macro2::TokenStream;
use quote::quote;

use super::syntax::Declaration;

/// The array types of `x` and of `y`.
fn activations(Declaration { name, element, .. }: &Declaration) -> [TokenStream; 2] {
    [quote!([#element; #name::X_LEN]), quote!([#element; #name::Y_LEN])]
}

pub fn layer(declaration: &Declaration) -> TokenStream {
    let (element, [x, y]) = (&declaration.element, activations(declaration));
    let tensor = quote!(&::monokern::TensorRef<#element>);
    quote! {
        /// Chooses the kernels, allocates all that the passes need, and packs the weights.
        pub fn new(weight: #tensor, bias: ::core::option::Option<#tensor>) -> ::monokern::Result<Self> {
            ::monokern::__specialize::FixedLayer::new(&Self::__DECLARATION, weight, bias).map(Self)
        }

        /// Replaces the weight and the bias, without allocating.
        pub fn set_weights(
            &mut self,
            weight: #tensor,
            bias: ::core::option::Option<#tensor>,
        ) -> ::monokern::Result<()> {
            self.0.set_weights(weight, bias)
        }

        /// Computes `y`.
        #[inline]
        pub fn forward(&mut self, x: &#x, y: &mut #y) {
            self.0.forward(x, y);
        }

        /// Computes `dx`.
        #[inline]
        pub fn backward_input(&mut self, dy: &#y, dx: &mut #x) {
            self.0.backward_input(dy, dx);
        }

        /// Computes the gradients that `grads` asks for.
        pub fn backward_params(
            &mut self,
            x: &#x,
            dy: &#y,
            grads: ::monokern::ParamGrads<'_, #element>,
        ) -> ::monokern::Result<()> {
            self.0.backward_params(x, dy, grads)
        }
    }
}

pub fn norm(declaration: &Declaration) -> TokenStream {
    let (element, [x, y]) = (&declaration.element, activations(declaration));
    let accumulator = quote!(<#element as ::monokern::Element>::Acc);
    let tensor = quote!(&::monokern::TensorRef<#accumulator>);
    let optional = quote!(::core::option::Option<#tensor>);
    let grads = quote!(::monokern::ParamGrads<'_, #accumulator>);
    quote! {
        /// Chooses the kernels, allocates all that the passes need, and copies the weights.
        /// The running mean starts at zero, and the running variance at one.
        pub fn new(weight: #optional, bias: #optional) -> ::monokern::Result<Self> {
            ::monokern::__specialize::Norm::new(&Self::__DECLARATION, weight, bias).map(Self)
        }

        /// Replaces the weight and the bias, without allocating.
        pub fn set_weights(&mut self, weight: #optional, bias: #optional) -> ::monokern::Result<()> {
            self.0.set_weights(weight, bias)
        }

        /// Replaces the running mean and variance, without allocating.
        pub fn set_running(&mut self, mean: #tensor, var: #tensor) -> ::monokern::Result<()> {
            self.0.set_running(mean, var)
        }

        /// The running mean.
        pub fn running_mean(&self) -> ::monokern::View<'_, #accumulator> {
            let [mean, _] = self.0.running();
            mean
        }

        /// The running variance.
        pub fn running_var(&self) -> ::monokern::View<'_, #accumulator> {
            let [_, var] = self.0.running();
            var
        }

        /// Computes `y`. A layer that is declared as training also updates its running statistics.
        #[inline]
        pub fn forward(&mut self, x: &#x, y: &mut #y) {
            self.0.forward(x, y);
        }

        /// Computes `dx`, and the gradients that `grads` asks for.
        pub fn backward(
            &mut self,
            x: &#x,
            dy: &#y,
            grads: #grads,
            dx: &mut #x,
        ) -> ::monokern::Result<()> {
            self.0.backward(x, dy, grads, ::core::option::Option::Some(dx))
        }

        /// Computes the gradients that `grads` asks for.
        pub fn backward_params(&mut self, x: &#x, dy: &#y, grads: #grads) -> ::monokern::Result<()> {
            self.0.backward(x, dy, grads, ::core::option::Option::None)
        }
    }
}
