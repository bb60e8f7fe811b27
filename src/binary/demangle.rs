//! Turns C++ and Rust linkage names into what the source says.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

use super::contents::MAX_NAME_BYTES;

/// Refuses to grow past [`MAX_NAME_BYTES`]: back-references let a short name expand exponentially.
#[derive(Default)]
pub struct BoundedName(pub String);

impl Write for BoundedName {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

/// Returns a name that is not mangled, or that cannot be demangled, as it is.
pub fn demangle(linkage_name: &str) -> String {
    let is_mangled = linkage_name.starts_with("_Z") || linkage_name.starts_with("_R");
    let demangled = is_mangled.then(|| rust(linkage_name).or_else(|| cpp(linkage_name)));
    demangled.flatten().unwrap_or_else(|| linkage_name.to_owned())
}

fn rust(linkage_name: &str) -> Option<String> {
    let mut name = BoundedName::default();
    write!(name, "{:#}", rustc_demangle::try_demangle(linkage_name).ok()?).ok()?;
    Some(name.0)
}

fn cpp(linkage_name: &str) -> Option<String> {
    let mut name = BoundedName::default();
    let symbol = cpp_demangle::Symbol::new(linkage_name.as_bytes()).ok()?;
    symbol.structured_demangle(&mut name, &DemangleOptions::new().no_return_type()).ok()?;
    Some(name.0)
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn knows_cpp_and_both_rust_schemes() {
        assert_eq!(demangle("_ZN4shop4Cart3addEi"), "shop::Cart::add(int)");
        assert_eq!(demangle("_ZN4shop4cart3add17h0123456789abcdefE"), "shop::cart::add");
        assert_eq!(demangle("_RNvNtCs1234_4shop4cart3add"), "shop::cart::add");
        assert_eq!(demangle("i"), "i");
        assert_eq!(demangle("_Z"), "_Z");
    }

    #[test]
    fn a_name_that_doubles_at_each_step_stays_mangled() {
        let steps: String = "123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars().map(|n| format!("S0_IS{n}_S{n}_E")).collect();
        let name = format!("_Z1f1x1pIS_S_E{steps}");
        assert_eq!(demangle(&name), name);
        assert_eq!(demangle("_Z1f1x1pIS_S_ES0_IS1_S1_E"), "f(x, p<x, x>, p<p<x, x>, p<x, x> >)");
    }
}
