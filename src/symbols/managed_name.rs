//! Takes a managed method's name apart: `Namespace.Outer+Inner.Method(arguments)[Tier]`.
//!
//! A method's own name may hold dots, as an explicit interface implementation's does, and parentheses. Compilers also
//! move its lambdas and its state machine to types of their own, each in their own spelling.

use super::brackets::{argument_list_at, without_brackets};

/// The type that the runtime gives to dynamic methods, whose names can be any text.
const DYNAMIC_OWNER: &str = "dynamicClass.";
const VB_STATE_MACHINE: &str = "VB$StateMachine_";
const VB_CLOSURE: &str = "_Closure$__";

/// A method as its source names it.
#[derive(Debug, PartialEq, Eq)]
pub struct ManagedName {
    pub namespace: String,
    /// `Outer.Inner.Method`.
    pub short: String,
}

impl ManagedName {
    /// `None` for a name of another shape.
    pub fn parse(name: &str) -> Option<ManagedName> {
        let tier_at = name.rfind(")[").filter(|_| name.ends_with(']'));
        let name = tier_at.map_or(name, |at| &name[..=at]);
        let path = &name[..argument_list_at(name)?];
        if path.starts_with(DYNAMIC_OWNER) {
            return Some(ManagedName { namespace: String::new(), short: path.to_owned() });
        }
        let path = without_brackets(path, '[', ']').replace("global::", "");
        if path.contains("::") {
            return None;
        }
        let parts = split_outside_brackets(&path, '.');
        let (&method, owners) = parts.split_last()?;
        let (method, owners) = match owners.split_last()? {
            (&"", owners) => (format!(".{method}"), owners),
            _ => (method.to_owned(), owners),
        };
        let Some(type_at) = type_position(owners) else {
            return Some(ManagedName { namespace: String::new(), short: path });
        };
        let nesting = split_outside_brackets(owners[type_at], '+');
        let cited = source_method(&method).or_else(|| nesting[1..].iter().rev().find_map(|part| method_of_type(part)));
        let mut words = vec![source_type(nesting[0])];
        words.extend(nesting[1..].iter().filter(|part| !is_generated(part)).map(|part| source_type(part)));
        words.push(cited.unwrap_or(&method));
        Some(ManagedName { namespace: owners[..type_at].join("."), short: words.join(".") })
    }
}

/// Which of the parts before a method's last word is its type. `None` if an interface follows it, from an unknown place.
fn type_position(owners: &[&str]) -> Option<usize> {
    let is_surely_type = |part: &&str| without_brackets(part, '<', '>').contains(['+', '`']);
    let last = owners.len().checked_sub(1)?;
    let ends_in_interface = matches!(owners[last].as_bytes(), [b'I', b'A'..=b'Z', b'a'..=b'z', ..]);
    match owners.iter().position(is_surely_type) {
        None if ends_in_interface && last > 0 => {
            let starts_namespace = |&at: &usize| [owners[0], "System", "Microsoft"].contains(&owners[at]);
            (1..last).find(starts_namespace).map(|at| at - 1)
        }
        found => found.or(Some(last)),
    }
}

fn is_generated(nested_type: &str) -> bool {
    nested_type.starts_with('<') || nested_type.starts_with(VB_CLOSURE) || method_of_type(nested_type).is_some()
}

/// Drops the count of type parameters, and the `<File>F…__` of a type that is local to its file.
fn source_type(name: &str) -> &str {
    let name = name.split('`').next().unwrap_or(name);
    let file_local = name.strip_prefix('<').and_then(|name| name.split_once(">F")?.1.split_once("__"));
    file_local.map_or(name, |(_, name)| name)
}

/// The method that a nested type was made for, by the compiler of C#, Visual Basic or F#.
fn method_of_type(name: &str) -> Option<&str> {
    let of_visual_basic = || name.strip_prefix(VB_STATE_MACHINE)?.split_once('_')?.1.split('`').next();
    let of_f_sharp = || Some(name.split_once('@')?.0).filter(|method| !method.is_empty());
    source_method(name).or_else(of_visual_basic).or_else(of_f_sharp)
}

/// The method that a C# name such as `<Run>b__0` or `<Run>d__3` stands for.
fn source_method(mut name: &str) -> Option<&str> {
    loop {
        let (inner, suffix) = name.strip_prefix('<')?.rsplit_once('>')?;
        // A local function has a name of its own: `<Outer>g__Local|0_0`.
        if let Some((local, _)) = suffix.strip_prefix("g__").and_then(|rest| rest.split_once('|')) {
            return Some(local);
        }
        match inner {
            "" => return None,
            _ if inner.starts_with('<') => name = inner,
            ".ctor" | ".cctor" => return Some(inner),
            _ => return inner.rsplit(['.', '-']).next(),
        }
    }
}

fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let mut depth = 0_usize;
    let separates = |c: char| {
        depth = (depth + usize::from("<(".contains(c))).saturating_sub(">)".contains(c).into());
        depth == 0 && c == separator
    };
    text.split(separates).collect()
}

#[test]
fn a_name_is_read_by_its_structure_whatever_made_it() {
    for (full, namespace, short) in [
        ("Depot.Truck.Depot.ICarrier.Haul()[Tier1]", "Depot", "Truck.Haul"),
        ("A.Truck.global::System.IComparable<A.Truck>.CompareTo(A.Truck)", "A", "Truck.CompareTo"),
        ("A.Bag`1[System.Int32].B.IBag<T>.Add(!0)", "A", "Bag.Add"),
        ("A.Truck.Vendor.ICarrier.Haul()", "", "A.Truck.Vendor.ICarrier.Haul"),
        ("A.Truck+<Depot-ICarrier-HaulAsync>d__1.MoveNext()", "A", "Truck.HaulAsync"),
        ("Depot.CreateOrder+Handler+<Handle>d__0.MoveNext()", "Depot", "CreateOrder.Handler.Handle"),
        ("dynamicClass.Map(Order)()[Optimized]", "", "dynamicClass.Map(Order)"),
        ("dynamicClass.Get A::b.c(object)", "", "dynamicClass.Get A::b.c"),
        ("Tests.adds (1.5) twice(int32)", "", "Tests.adds (1.5) twice"),
        ("Shop.Pricing+quote@12-3.Invoke(int32)", "Shop", "Pricing.quote"),
        ("Shop.Cart+VB$StateMachine_4_Save_All.MoveNext()", "Shop", "Cart.Save_All"),
        ("Shop.<Cart>F9A3C__Helper.Sum()", "Shop", "Helper.Sum"),
        ("<PrivateImplementationDetails>.Hash(string)", "", "<PrivateImplementationDetails>.Hash"),
    ] {
        assert_eq!(ManagedName::parse(full), Some(ManagedName { namespace: namespace.into(), short: short.into() }));
    }
}
