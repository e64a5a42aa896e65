//! Copies the runtime's description of a graph.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::Arc;

use anyhow::Result;

use super::status::{check, result, text};
use super::sys::*;
use super::value;
use crate::model::{Attribute, Node, Value};
use crate::run::Location;
use crate::tensor::{MAX_HOST_ELEMENTS, Number, Type};

/// A constant of more floats is a weight, and no factor or list of scales.
const MAX_HOST_FLOATS: usize = 16;

type Count<Owner> = unsafe extern "C" fn(*const Owner, *mut usize) -> Status;
type Fill<Owner, Item> = unsafe extern "C" fn(*const Owner, *mut *const Item, usize) -> Status;
type Name<Owner> = unsafe extern "C" fn(*const Owner, *mut *const c_char) -> Status;

unsafe fn list<Owner, Item>(
    owner: *const Owner,
    count: Count<Owner>,
    fill: Fill<Owner, Item>,
) -> Result<Vec<*const Item>> {
    // SAFETY: the caller's promise, and the list has the room that the runtime asked for.
    unsafe {
        let mut all = vec![ptr::null(); result(|out| count(owner, out))?];
        check(fill(owner, all.as_mut_ptr(), all.len())).map(|()| all)
    }
}

unsafe fn name<Owner>(owner: *const Owner, get: Name<Owner>) -> Result<String> {
    // SAFETY: the caller's promise.
    unsafe { result(|out| get(owner, out)).map(|name| text(name)) }
}

/// It must not outlive the graph.
#[derive(Default)]
pub struct Reader {
    /// Each value by the bytes of its name, with the runtime's own description.
    values: HashMap<Vec<u8>, (Arc<Value>, *const OrtValueInfo)>,
}

impl Reader {
    /// Its nodes, with producers before their consumers.
    pub unsafe fn graph(
        &mut self,
        graph: *const OrtGraph,
    ) -> Result<(Vec<*const OrtNode>, Vec<Node>)> {
        // SAFETY: the caller's promise.
        unsafe {
            let pointers = list(graph, api().Graph_GetNumNodes, api().Graph_GetNodes)?;
            let nodes = pointers.iter().map(|node| self.node(*node)).collect::<Result<_>>()?;
            Ok((pointers, nodes))
        }
    }

    pub unsafe fn node(&mut self, node: *const OrtNode) -> Result<Node> {
        let api = api();
        // SAFETY: the caller's promise.
        unsafe {
            let mut values = |count, fill| -> Result<Vec<_>> {
                list(node, count, fill)?.into_iter().map(|info| self.value(info)).collect()
            };
            let attributes =
                list(node, api.Node_GetNumAttributes, api.Node_GetAttributes)?.into_iter();
            let attributes =
                attributes.map(|it| Ok((name(it, api.OpAttr_GetName)?, attribute(it))));
            let implicit = values(api.Node_GetNumImplicitInputs, api.Node_GetImplicitInputs)?;
            Ok(Node {
                name: name(node, api.Node_GetName)?,
                domain: name(node, api.Node_GetDomain)?,
                op: name(node, api.Node_GetOperatorType)?,
                version: result(|out| (api.Node_GetSinceVersion)(node, out))?,
                inputs: values(api.Node_GetNumInputs, api.Node_GetInputs)?,
                outputs: values(api.Node_GetNumOutputs, api.Node_GetOutputs)?,
                implicit_inputs: implicit.into_iter().flatten().collect(),
                attributes: attributes.collect::<Result<_>>()?,
                is_taken: !name(node, api.Node_GetEpName)?.is_empty(),
            })
        }
    }

    /// Each constant that it has met, by the bytes of its name.
    pub fn constants(&self) -> impl Iterator<Item = (&[u8], &Value, *const OrtValueInfo)> {
        let all = self.values.iter().map(|(name, (value, info))| (&name[..], &**value, *info));
        all.filter(|(_, value, _)| value.is_constant)
    }

    unsafe fn value(&mut self, info: *const OrtValueInfo) -> Result<Option<Arc<Value>>> {
        if info.is_null() {
            return Ok(None);
        }
        let api = api();
        // SAFETY: the caller's promise.
        unsafe {
            let name = CStr::from_ptr(result(|out| (api.GetValueInfoName)(info, out))?);
            if let Some((known, _)) = self.values.get(name.to_bytes()) {
                return Ok(Some(known.clone()));
            }
            let mut value = Value {
                id: self.values.len(),
                name: name.to_string_lossy().into(),
                ..Value::default()
            };
            let ty = result(|out| (api.GetValueInfoTypeInfo)(info, out)).unwrap_or(ptr::null());
            let tensor = if ty.is_null() {
                ptr::null()
            } else {
                result(|out| (api.CastTypeInfoToTensorInfo)(ty, out))?
            };
            if !tensor.is_null() {
                value.ty =
                    Type::from_onnx(result(|out| (api.GetTensorElementType)(tensor, out))?.into());
                let rank = result(|out| (api.GetDimensionsCount)(tensor, out))?;
                value.rank = (api.TensorTypeAndShape_HasShape)(tensor).then_some(rank);
            }
            value.is_constant = result(|out| (api.ValueInfo_IsConstantInitializer)(info, out))?;
            if value.is_constant && value.ty.is_some() {
                let tensor = initializer(info)?;
                (value.rank, value.numbers) =
                    (Some(value::describe(tensor)?.1.len()), small_numbers(tensor));
            }
            let value = Arc::new(value);
            self.values.insert(name.to_bytes().to_vec(), (value.clone(), info));
            Ok(Some(value))
        }
    }
}

/// Whether it is a model's own graph, or lies only within `If`, `Loop` and `Scan`. The runtime may still
/// rewrite the body of another operator, such as `SequenceMap`, and fails if a node of ours is in it.
pub unsafe fn is_final(mut graph: *const OrtGraph) -> Result<bool> {
    // SAFETY: the caller's promise, and what contains a graph outlives it.
    unsafe {
        while !graph.is_null() {
            let parent = result(|out| (api().Graph_GetParentNode)(graph, out))?;
            if parent.is_null() {
                break;
            }
            if !["If", "Loop", "Scan"].contains(&&*name(parent, api().Node_GetOperatorType)?) {
                return Ok(false);
            }
            graph = result(|out| (api().Node_GetGraph)(parent, out))?;
        }
    }
    Ok(true)
}

/// A constant's tensor, which lives as long as its graph.
pub unsafe fn initializer(info: *const OrtValueInfo) -> Result<*const OrtValue> {
    // SAFETY: the caller's promise.
    let tensor = unsafe { result(|out| (api().ValueInfo_GetInitializerValue)(info, out)) }?;
    anyhow::ensure!(!tensor.is_null(), "a constant has no elements");
    Ok(tensor)
}

unsafe fn small_numbers(tensor: *const OrtValue) -> Option<Vec<Number>> {
    // SAFETY: the caller's promise.
    let input = unsafe { value::input(tensor) }.ok()?;
    let most = if input.ty.is_float() { MAX_HOST_FLOATS } else { MAX_HOST_ELEMENTS };
    match input.location {
        Location::Host(bytes) if bytes.len() <= most * input.ty.size() => {
            Some(input.ty.decode(bytes))
        }
        _ => None,
    }
}

unsafe fn attribute(attribute: *const OrtOpAttr) -> Attribute {
    // SAFETY: the caller's promise. The tensor is a copy of our own.
    let read = || unsafe {
        let kind = result(|out| (api().OpAttr_GetType)(attribute, out)).ok()?;
        Some(match kind {
            ORT_OP_ATTR_INT | ORT_OP_ATTR_INTS => {
                Attribute::Numbers(Type::I64.decode(&bytes(attribute, kind)?))
            }
            ORT_OP_ATTR_FLOAT | ORT_OP_ATTR_FLOATS => {
                Attribute::Numbers(Type::F32.decode(&bytes(attribute, kind)?))
            }
            ORT_OP_ATTR_STRING => {
                Attribute::Text(String::from_utf8_lossy(&bytes(attribute, kind)?).into())
            }
            ORT_OP_ATTR_TENSOR => {
                let tensor =
                    result(|out| (api().OpAttr_GetTensorAttributeAsOrtValue)(attribute, out))
                        .ok()?;
                let numbers = small_numbers(tensor);
                (api().ReleaseValue)(tensor);
                Attribute::Numbers(numbers?)
            }
            _ => return None,
        })
    };
    read().unwrap_or(Attribute::Other)
}

unsafe fn bytes(attribute: *const OrtOpAttr, kind: OrtOpAttrType) -> Option<Vec<u8>> {
    let mut len = 0;
    // SAFETY: the caller's promise. Without room, the call fails and tells how much it needs.
    unsafe {
        _ = check((api().ReadOpAttr)(attribute, kind, ptr::null_mut(), 0, &mut len));
        let mut words = vec![0u64; len.div_ceil(8)];
        check((api().ReadOpAttr)(attribute, kind, words.as_mut_ptr().cast(), len, &mut len))
            .ok()?;
        Some(streamexec::bytemuck::cast_slice(&words).get(..len)?.to_vec())
    }
}
