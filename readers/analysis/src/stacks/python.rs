//! Writes the Python stacks of one process as text or JSON, and works each out only once.

use cuda_api::text::escape;
use foldhash::HashMap;
use trace_format::python::StackId;
use trace_format::read::Process;
use trace_model::PythonStack;

/// With more bytes than this, all that was worked out is dropped.
const KEPT_BYTES: usize = 32 << 20;

/// How a stack is written.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Form {
    /// An indented line with the leading frame.
    #[default]
    Line,
    /// That, and below it a line for each frame.
    Whole,
    /// Keys of a JSON object, each after a comma.
    Json,
}

/// The stacks that have been written.
#[derive(Default)]
pub struct Written {
    texts: HashMap<(StackId, Form), String>,
    bytes: usize,
}

impl Written {
    /// A stack in some form. It is empty for one that is not known.
    #[inline]
    pub fn get(&mut self, process: &Process, id: StackId, form: Form) -> &str {
        if !id.is_known() {
            return "";
        }
        if self.bytes > KEPT_BYTES {
            *self = Self::default();
        }
        self.texts.entry((id, form)).or_insert_with(|| {
            let text = PythonStack::of(process, id).map(|stack| write(&stack, form));
            self.bytes += text.as_ref().map_or(0, String::len);
            text.unwrap_or_default()
        })
    }
}

/// Such as `at train.py:40 in step`, escaped.
pub fn place(stack: &PythonStack) -> String {
    match stack.is_frameless {
        true => stack.to_string(),
        false => format!("at {stack}"),
    }
}

fn write(stack: &PythonStack, form: Form) -> String {
    match form {
        Form::Line => format!("    {}\n", place(stack)),
        Form::Whole => {
            let frames = stack.frames.iter();
            let frames = frames.map(|frame| format!("        {}\n", frame.in_full()));
            write(stack, Form::Line) + &frames.collect::<String>()
        }
        Form::Json => {
            let object = serde_json::to_string(stack).unwrap_or_default();
            // Its escapes are JSON's, and cover controls that JSON would leave as they are.
            format!(",{}", escape(object.trim_matches(['{', '}'])))
        }
    }
}
