//! Serialised Examples that have the features which a graph parses.

use std::collections::BTreeMap;

use tfport_ir::op::FeatureKind;
use tfport_ir::{NodeId, Op, Value};
use tfport_model::Result;
use tfport_proto::Message;
use tfport_proto::tensorflow::feature::Kind;
use tfport_proto::tensorflow::{
    BytesList, Feature, FeatureList, FeatureLists, Features, FloatList, Int64List, SequenceExample,
};
use tfport_tensor::{DType, Tensor};

use super::edges::{self, Edge, EdgeRow};
use super::messages;
use super::recipe::Inputs;
use super::values::{Sampler, row_lengths};

/// An Example is written as a SequenceExample without feature lists, which has the same bytes.
pub(super) fn serialised(
    inputs: &Inputs<'_>,
    parsers: &[NodeId],
    shape: &[usize],
    sampler: &mut Sampler<'_>,
    edges: &[EdgeRow],
) -> Result<Tensor> {
    let recipe = sampler.recipe;
    let count = shape.iter().product();
    let mut examples = vec![(BTreeMap::new(), BTreeMap::new()); count];
    for &parser in parsers {
        let Some(Op::ParseExample(features)) = inputs.graph.map(|graph| &graph.node(parser).op) else { continue };
        let mut first_port = 0;
        for feature in features.iter() {
            let (values_port, ports) = match feature.kind {
                FeatureKind::Dense { .. } | FeatureKind::Padded { .. } => (0, 1),
                FeatureKind::Sparse => (1, 3),
                FeatureKind::Ragged => (0, 2),
                FeatureKind::Steps => (0, 4),
            };
            let uses = inputs.inner_uses.get(Value::new(parser, first_port + values_port));
            let key = String::from_utf8_lossy(&feature.key).into_owned();
            first_port += ports;
            let step_width = recipe.step_widths.get(&key).copied().unwrap_or(1);
            for (row, ((context, lists), length)) in examples.iter_mut().zip(row_lengths(count)).enumerate() {
                let length = recipe.list_length.unwrap_or(length);
                let edge = edges.iter().find(|edge| edge.row == row).map(|&edge| EdgeRow { row: 0, ..edge });
                let mut draw = |count: usize| {
                    if !uses.parsers.is_empty() {
                        return list_of(&messages::serialised(inputs, &uses.parsers, &[count], sampler, &[])?);
                    }
                    let values = sampler.tensor(feature.dtype, &[1, count], &uses)?;
                    list_of(&edges::put(values, &uses, first_port, edge.as_slice())?)
                };
                let values = match &feature.kind {
                    FeatureKind::Dense { shape } => draw(shape.iter().product())?,
                    FeatureKind::Padded { shape } => draw(length * shape.iter().product::<usize>())?,
                    FeatureKind::Sparse | FeatureKind::Ragged => draw(length)?,
                    FeatureKind::Steps => {
                        lists.insert(
                            key.clone(),
                            FeatureList { feature: (0..=length).map(|_| draw(step_width)).collect::<Result<_>>()? },
                        );
                        continue;
                    }
                };
                // A feature that is left out is empty, or has its default.
                if !edge.is_some_and(|edge| edge.edge == Edge::Zero && (edge.reach + first_port) % 4 == 3) {
                    context.insert(key.clone(), values);
                }
            }
        }
    }
    let messages = examples.into_iter().map(|(feature, feature_list)| SequenceExample {
        context: Some(Features { feature }),
        feature_lists: (!feature_list.is_empty()).then_some(FeatureLists { feature_list }),
    });
    Ok(Tensor::strings(shape, messages.map(|message| without_final_zero(message.encode_to_vec())))?)
}

/// NumPy drops a string's final zero bytes. Messages that are joined merge, so a feature that nothing reads can end one.
fn without_final_zero(mut encoded: Vec<u8>) -> Vec<u8> {
    if encoded.last() == Some(&0) {
        let filler = Feature { kind: Some(Kind::Int64List(Int64List { value: vec![1] })) };
        let context = Some(Features { feature: [("tfport/end".into(), filler)].into() });
        encoded.extend(SequenceExample { context, feature_lists: None }.encode_to_vec());
    }
    encoded
}

fn list_of(values: &Tensor) -> Result<Feature> {
    let kind = match values.dtype() {
        DType::String => {
            Kind::BytesList(BytesList { value: values.as_strings()?.iter().map(|text| text.to_vec().into()).collect() })
        }
        DType::F32 => Kind::FloatList(FloatList { value: values.as_slice()?.to_vec() }),
        _ => Kind::Int64List(Int64List { value: values.to_i64s()? }),
    };
    Ok(Feature { kind: Some(kind) })
}
