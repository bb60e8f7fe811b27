//! Turns the full names that a trace keeps into the names that a person would say.

use super::brackets::{argument_list_at, without_brackets};
use super::managed_name::ManagedName;

/// Suffixes that C and C++ compilers give to their copies and parts of a function.
const CLONE_SUFFIXES: [&str; 6] = [".cold", ".part.", ".isra.", ".constprop.", ".llvm.", ".lto_priv."];

/// Assemblies that ship with .NET, by name or by the start of their name.
const FRAMEWORK_NAMES: [&str; 4] = ["System", "mscorlib", "netstandard", "FSharp.Core"];
const FRAMEWORK_PREFIXES: [&str; 8] = [
    "System.",
    "Microsoft.AspNetCore",
    "Microsoft.Extensions.",
    "Microsoft.EntityFrameworkCore",
    "Microsoft.Win32.",
    "Microsoft.Net.",
    "Microsoft.CSharp",
    "Microsoft.VisualBasic",
];
/// The runtime's generated code, then the standard libraries of NativeAOT, C++, Rust and Go.
const LINKED_IN_PREFIXES: [&str; 10] =
    ["dynamicClass.", "ILStubClass.", "S_P_", "System_", "WKS::", "SVR::", "std::", "core::", "alloc::", "runtime."];
/// Libraries that stand between a native program and the kernel, or make up the .NET runtime.
const SYSTEM_LIBRARIES: [&str; 16] = [
    "libc.",
    "libc-",
    "ld-",
    "libm.",
    "libdl.",
    "librt.",
    "libpthread",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libcoreclr",
    "libclr",
    "libhostfxr",
    "libhostpolicy",
    "libSystem.",
    "libicu",
];

/// Whether a mapping holds the platform's code (.NET, the C library, the kernel), not the application's.
pub fn is_framework_module(path: &str) -> bool {
    let file = path.rsplit(['/', '\\']).next().unwrap_or(path);
    let assembly = file.strip_suffix(".dll").unwrap_or(file);
    matches!(file, "" | "vmlinux" | "dotnet")
        || file.starts_with('[')
        || file.starts_with("memfd:")
        || FRAMEWORK_NAMES.contains(&assembly)
        || FRAMEWORK_PREFIXES.iter().chain(&SYSTEM_LIBRARIES).any(|prefix| file.starts_with(prefix))
        || ["/shared/Microsoft.NETCore.App/", "/shared/Microsoft.AspNetCore.App/"].iter().any(|dir| path.contains(dir))
}

/// Whether a function is a standard library's, although it was compiled into the application's file.
pub fn is_framework_function(name: &str) -> bool {
    let name = name.trim_start_matches('<');
    FRAMEWORK_PREFIXES.iter().chain(&LINKED_IN_PREFIXES).any(|prefix| name.starts_with(prefix))
        || name == "_start"
        || name.starts_with('[')
}

/// `Type.Method` for a managed name, and a native name without its arguments.
pub fn short_name(name: &str) -> String {
    if name.starts_with('[') {
        return name.to_owned();
    }
    let short = managed_short_name(name).unwrap_or_else(|| native_short_name(name));
    if short.is_empty() { name.to_owned() } else { short }
}

fn managed_short_name(name: &str) -> Option<String> {
    ManagedName::parse(name).map(|name| name.short)
}

fn native_short_name(name: &str) -> String {
    if let Some((function, place)) = name.rsplit_once(" (")
        && place.strip_suffix(')').and_then(|place| place.rsplit_once(':')).is_some_and(|(_, line)| is_number(line))
    {
        return managed_short_name(function).unwrap_or_else(|| without_signature(function));
    }
    without_signature(name)
}

fn is_number(text: &str) -> bool {
    text.parse::<u32>().is_ok()
}

fn without_signature(name: &str) -> String {
    let name = name.split(" [clone ").next().unwrap_or(name);
    let end = CLONE_SUFFIXES.iter().filter_map(|suffix| clone_suffix_at(name, suffix)).min().unwrap_or(name.len());
    let name = name[..end].trim_end_matches(" const");
    let name = argument_list_at(name).map_or(name, |at| &name[..at]);
    // Rust's `<T as Trait>::method` and C++'s `operator<` need their brackets.
    if name.starts_with('<') || name.contains("operator") || !name.contains("::") {
        return name.to_owned();
    }
    without_brackets(name, '<', '>').replace("::::", "::").trim_end_matches("::").to_owned()
}

fn clone_suffix_at(name: &str, suffix: &str) -> Option<usize> {
    let at = name.find(suffix)?;
    name[at + suffix.len()..].chars().next().is_none_or(|next| next == '.' || next.is_ascii_digit()).then_some(at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn managed_names_become_type_and_method() {
        for (full, short) in [
            ("Shop.Catalog.Search(int32)[Tier1]", "Catalog.Search"),
            ("Pricing.Quote(int32)", "Pricing.Quote"),
            ("Shop.Catalog+<SearchAsync>d__3.MoveNext()[Tier0]", "Catalog.SearchAsync"),
            ("Shop.Catalog+<>c__DisplayClass2_0.<Search>b__0(class System.String)[Tier1]", "Catalog.Search"),
            ("Shop.Catalog+<>c+<<Search>b__2_0>d.MoveNext()[Tier1]", "Catalog.Search"),
            ("Program.<Main>$(class System.String[])[OSR]", "Program.Main"),
            ("Program+<>c+<<<Main>$>b__0_1>d.MoveNext()[Tier0]", "Program.Main"),
            ("Program+<<<Main>$>g__Serve|0_2>d.MoveNext()[Tier0]", "Program.Serve"),
            ("Shop.Cart..ctor()[Tier0]", "Cart..ctor"),
            ("Shop.Cart+<>c.<.cctor>b__1_0()[Tier0]", "Cart..cctor"),
            ("Shop.Cart+<>c..ctor()[Tier0]", "Cart..ctor"),
            ("System.Collections.Generic.List`1[System.__Canon].Add(!0)[ReadyToRun]", "List.Add"),
            ("System.Array.Sort[System.Int32](!!0[])[ReadyToRun]", "Array.Sort"),
            ("System.Threading.Tasks.Task.System.Threading.IThreadPoolWorkItem.Execute()[Tier1]", "Task.Execute"),
            ("Shop.Cart.Total()[Tier1] (Cart.cs:12)", "Cart.Total"),
        ] {
            assert_eq!(short_name(full), short, "{full}");
        }
    }

    #[test]
    fn native_names_lose_only_their_signatures() {
        for (full, short) in [
            ("alpha", "alpha"),
            ("alpha (split.c:12)", "alpha"),
            ("do_anonymous_page.constprop.0", "do_anonymous_page"),
            ("std::vector<int, std::allocator<int> >::push_back(int const&) const", "std::vector::push_back"),
            ("(anonymous namespace)::run(void (*)(int))", "(anonymous namespace)::run"),
            ("<shop::Cart as core::fmt::Debug>::fmt", "<shop::Cart as core::fmt::Debug>::fmt"),
            ("main.(*Server).coldStart", "main.(*Server).coldStart"),
            ("main.coldStart", "main.coldStart"),
            ("[stack cut: too deep]", "[stack cut: too deep]"),
        ] {
            assert_eq!(short_name(full), short, "{full}");
        }
    }

    #[test]
    fn the_application_is_told_from_its_platform() {
        for path in ["/app/System.Text.Json.dll", "System.Private.CoreLib", "/lib/libc.so.6", "[dotnet]", "vmlinux"] {
            assert!(is_framework_module(path), "{path}");
        }
        for path in ["/app/Shop.dll", "/app/Systems.dll", "/usr/bin/nginx", "/lib/libcurl.so.4"] {
            assert!(!is_framework_module(path), "{path}");
        }
        let functions = ["System.Array.Sort[Shop.Item]()", "<alloc::vec::Vec<T> as Drop>::drop", "Shop.Cart.Add()"];
        assert_eq!(functions.map(is_framework_function), [true, true, false]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn every_name_keeps_some_text(name in r"[a<>\[\]().+`:| ë1]{1,24}") {
            prop_assert!(!short_name(&name).is_empty());
        }
    }
}
