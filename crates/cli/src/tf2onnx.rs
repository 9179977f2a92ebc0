//! What to do in place of the flags of tf2onnx that tfport does not have.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::Failure;

const FROM_THE_SAVED_MODEL: &str = "convert the SavedModel that the file was made from";
const ONLY_STANDARD: &str =
    "leave it out: only standard operators are written, and --cut keeps string preprocessing out of the model";
const LOGGING: &str =
    "leave it out: an error names its node, `tfport inspect` shows the model, and TFPORT_LOG=debug each rewrite";

const ADVICE: &[(&str, &str)] = &[
    ("--tflite", FROM_THE_SAVED_MODEL),
    ("--tfjs", FROM_THE_SAVED_MODEL),
    ("--dequantize", "it is for TFLite files; convert the SavedModel that the file was made from"),
    ("--custom-ops", ONLY_STANDARD),
    ("--extra_opset", ONLY_STANDARD),
    ("--load_op_libraries", "leave it out: no library is loaded, and `tfport check` names any op that tfport lacks"),
    ("--target", "leave it out: the file is standard ONNX for any runtime, and --to chooses Triton or Vespa"),
    ("--continue_on_error", "leave it out: all unsupported ops are listed at once, and no broken file is written"),
    ("--use_default", "leave it out: a placeholder that is no input has its default, and --set NAME=VALUE another"),
    ("--ignore_default", "name the placeholder in --inputs, which makes it an input"),
    ("--use-graph-names", "choose the ports' names with --rename-inputs and --rename-outputs"),
    ("--output_frozen_graph", "leave it out: no graph is frozen, since weights are streamed from the model's files"),
    ("--fold_const", "leave it out: constants are always folded"),
    ("--verbose", LOGGING),
    ("-v", LOGGING),
    ("--debug", LOGGING),
];

/// The parser's complaint, or advice in its place if it is about a flag of tf2onnx.
pub fn advise(complaint: clap::Error) -> Failure {
    let Some(ContextValue::String(flag)) = complaint.get(ContextKind::InvalidArg) else {
        return Failure::Usage(complaint);
    };
    match ADVICE.iter().find(|(known, _)| known == flag) {
        Some((_, advice)) if complaint.kind() == ErrorKind::UnknownArgument => {
            Failure::usage(format_args!("{flag} is a flag of tf2onnx, which tfport does not have\n  help: {advice}"))
        }
        _ => Failure::Usage(complaint),
    }
}
