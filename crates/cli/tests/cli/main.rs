//! Drives the `tenon` program as a user or a script would.

mod answers;
mod caffe;
mod check;
mod compare;
mod convert;
mod dla_engines;
mod doctor;
mod estimates;
mod fit;
mod inputs;
mod int8;
mod loadables;
mod onnx;
mod refusals;
mod reports;
mod sandbox;
mod scrub;
mod shapes;
mod tuning;
