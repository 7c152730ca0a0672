//! What a row of the table means, and the macro that turns the rows into types.

use crate::value::{Form, Invalid, Value};
use std::ffi::{OsStr, OsString};

/// One recording option.
#[derive(Clone, Copy)]
pub struct Row {
    /// Its name, such as `gpu_time`.
    pub name: &'static str,
    /// The heading that the help lists it under.
    pub heading: Option<&'static str>,
    /// The lines of its help. An empty one ends a paragraph.
    pub help: &'static [&'static str],
    /// How its value is typed.
    pub form: Form,
    /// Its value if none is given.
    pub default: Option<&'static str>,
    /// Its value if the flag stands alone.
    pub bare: Option<&'static str>,
    /// The variables that count if its own is not set.
    pub aliases: &'static [&'static str],
    /// Says what is wrong with a value.
    pub check: fn(&OsStr) -> Result<(), Invalid>,
}

/// A variable whose value could not be read, and was ignored.
#[derive(Debug, thiserror::Error)]
#[error("{variable} is ignored: {}", why.last_line())]
pub struct Mistake {
    /// Its name.
    pub variable: String,
    /// What is wrong with it.
    pub why: Invalid,
}

impl Row {
    /// Its flag, without the leading dashes.
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }

    /// Its variables, the one that counts most first.
    pub fn variables(&self) -> impl Iterator<Item = String> {
        let aliases = self.aliases.iter().map(|&alias| alias.to_owned());
        [variable(self.name)].into_iter().chain(aliases)
    }
}

/// The variable of the option with this name.
pub fn variable(name: &str) -> String {
    format!("CUTAPE_{}", name.to_ascii_uppercase())
}

/// Reads variables, and collects what is wrong with them.
pub(crate) struct Reader<'a> {
    pub look_up: &'a dyn Fn(&str) -> Option<OsString>,
    pub mistakes: Vec<Mistake>,
}

impl Reader<'_> {
    /// An empty variable counts as one that is not set.
    pub fn variable<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&OsStr) -> Result<T, Invalid>,
    ) -> Option<T> {
        let text = (self.look_up)(name).filter(|text| !text.is_empty())?;
        let variable = name.to_owned();
        parse(&text)
            .map_err(|why| self.mistakes.push(Mistake { variable, why }))
            .ok()
    }

    pub fn option<T: Value>(&mut self, row: &Row) -> T {
        row.variables()
            .find_map(|name| self.variable(&name, T::parse))
            .or_else(|| T::parse(row.default?.as_ref()).ok())
            .or(T::UNSET)
            .expect("an option that cannot be left out has a valid default")
    }
}

/// The head of `table.rs` describes the rows.
macro_rules! options {
    (@optional) => { None };
    (@optional $text:literal) => { Some($text) };
    ($($heading:expr => {$(
        $(#[doc = $help:literal])+
        $name:ident: $type:ty $(, default $default:literal)? $(, bare $bare:literal)?
            $(, aliases [$($alias:literal),+])? $(, stored $stored:ty)?;
    )+})+) => {
        /// The value of every recording option.
        ///
        /// `Rules` is `cuda_api::injection::Rules`. It is a parameter because only that crate,
        /// which depends on this one, knows the names of functions and errors.
        pub struct Settings<Rules> {
            $($($(#[doc = $help])+ pub $name: $type,)+)+
        }

        /// The options that a reader of the trace must know of, as `meta.json` holds them.
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct Stored {
            $($($(
                #[doc = concat!("The value of [`Settings::", stringify!($name), "`].")]
                pub $name: $stored,
            )?)+)+
        }

        /// The name of each option, as [`Row::name`](crate::Row::name) has it.
        #[allow(missing_docs, non_upper_case_globals)]
        pub mod name {
            $($(pub const $name: &str = stringify!($name);)+)+
        }

        impl<Rules: Value<Stored = String>> Settings<Rules> {
            /// Every option, in the order of the help.
            pub const ROWS: &'static [$crate::row::Row] = &[$($($crate::row::Row {
                name: name::$name,
                heading: $heading,
                help: &[$($help.trim_ascii()),+],
                form: <$type>::FORM,
                default: options!(@optional $($default)?),
                bare: options!(@optional $($bare)?),
                aliases: &[$($($alias),+)?],
                check: |text| <$type>::parse(text).map(drop),
            },)+)+];

            pub(crate) fn read_rows(reader: &mut $crate::row::Reader) -> Self {
                let mut rows = Self::ROWS.iter();
                Self {
                    $($($name: reader.option(rows.next().expect("each field has a row")),)+)+
                }
            }

            /// What goes into `meta.json`.
            pub fn stored(&self) -> Stored {
                Stored {
                    $($($($name: <$stored>::from(self.$name.stored()),)?)+)+
                }
            }
        }
    };
}

pub(crate) use options;
