//! The parts of UFF's protobuf messages that tenon reads. Other fields are skipped.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

#[derive(Clone, PartialEq, Message)]
pub struct MetaGraph {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(int64, tag = "2")]
    pub descriptor_version: i64,
    #[prost(message, repeated, tag = "4")]
    pub graphs: Vec<Graph>,
    #[prost(btree_map = "string, message", tag = "5")]
    pub referenced: BTreeMap<String, Data>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "2")]
    pub nodes: Vec<Node>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, repeated, tag = "2")]
    pub inputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub operation: String,
    #[prost(btree_map = "string, message", tag = "4")]
    pub fields: BTreeMap<String, Data>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Data {
    #[prost(oneof = "Value", tags = "1, 3, 4, 5, 7, 8, 9, 100, 101, 104")]
    pub value: Option<Value>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Value {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(double, tag = "3")]
    Float(f64),
    #[prost(message, tag = "4")]
    Floats(Floats),
    #[prost(bool, tag = "5")]
    Bool(bool),
    #[prost(int64, tag = "7")]
    Int(i64),
    #[prost(message, tag = "8")]
    Ints(Ints),
    /// A view of the mapped file.
    #[prost(bytes = "bytes", tag = "9")]
    Blob(Bytes),
    /// A key of [`MetaGraph::referenced`].
    #[prost(string, tag = "100")]
    Reference(String),
    #[prost(int32, tag = "101")]
    Type(i32),
    #[prost(message, tag = "104")]
    Orders(OrderList),
}

#[derive(Clone, PartialEq, Message)]
pub struct Floats {
    #[prost(double, repeated, tag = "1")]
    pub values: Vec<f64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Ints {
    #[prost(int64, repeated, tag = "1")]
    pub values: Vec<i64>,
}

/// One entry for each input of a node.
#[derive(Clone, PartialEq, Message)]
pub struct OrderList {
    #[prost(message, repeated, tag = "1")]
    pub values: Vec<Order>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Order {
    /// Under the key -1, where each axis sits in the canonical order.
    #[prost(btree_map = "int32, message", tag = "1")]
    pub places: BTreeMap<i32, Ints>,
}
