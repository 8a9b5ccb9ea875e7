//! Drives the `tenon` program as a user or a script would.

mod answers;
mod caffe;
mod inputs;
mod onnx;
mod refusals;
mod reports;
mod sandbox;
