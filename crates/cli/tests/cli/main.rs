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
mod nvidia;
mod onnx;
mod reduce;
mod refusals;
mod reports;
mod sandbox;
mod scrub;
mod shapes;
mod tuning;
