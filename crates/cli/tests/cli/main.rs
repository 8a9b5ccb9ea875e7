//! Drives the `tenon` program as a user or a script would.

mod answers;
mod bundle;
mod caffe;
mod check;
mod compare;
mod completions;
mod convert;
mod dla_engines;
mod doctor;
mod estimates;
mod fit;
mod html;
mod inputs;
mod int8;
mod loadables;
mod manual;
#[cfg(target_os = "linux")]
mod nothing_lost;
mod nvidia;
mod onnx;
mod reduce;
mod refusals;
mod reports;
mod sandbox;
mod saved_files;
mod scrub;
mod shapes;
mod tuning;
