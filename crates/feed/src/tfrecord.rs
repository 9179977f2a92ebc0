//! TFRecord files of `tf.Example`s, or of the `PredictionLog`s in TF Serving's warm-up file.

use bytes::Bytes;
use tfport_files::tfrecord::records;
use tfport_ir::{Result, bail, ensure};
use tfport_proto::Message;
use tfport_proto::tensorflow::{Example, Input, ModelSpec, PredictionLog, input::Kind, prediction_log::LogType};
use tfport_tensor::Tensor;

use crate::Feed;
use crate::feed::UNNAMED;
use crate::parts::Joiner;

/// A few bytes can describe a huge tensor of one repeated value.
const MAX_TENSOR_BYTES: usize = 1 << 30;

pub(crate) fn read(bytes: Bytes) -> Result<Feed> {
    let records = records(bytes)?;
    ensure!(!records.is_empty(), "the file is empty");
    let requests: Option<Vec<_>> = records.iter().map(|record| request(record.clone())).collect();
    match requests {
        Some(requests) => joined(requests),
        None => Ok(Feed::from_iter([(UNNAMED, Tensor::strings(&[records.len()], &records)?)])),
    }
}

/// Whether a record is one of TF Serving's logged requests.
pub fn is_request(record: Bytes) -> bool {
    request(record).is_some()
}

/// `None` if the record is no `PredictionLog` with a request.
fn request(record: Bytes) -> Option<Result<Feed>> {
    let (spec, feed): (Option<ModelSpec>, _) = match PredictionLog::decode(record).ok()?.log_type? {
        LogType::PredictLog(log) => {
            let request = log.request?;
            let tensors = request.inputs.iter().map(|(name, proto)| {
                let constant = tfport_files::constant(proto)?;
                ensure!(constant.byte_len() <= MAX_TENSOR_BYTES, "input `{name}` is larger than 1 GiB");
                Ok((name.clone(), constant.load()?))
            });
            (request.model_spec, tensors.collect())
        }
        LogType::ClassifyLog(log) => log.request.and_then(|r| Some((r.model_spec, examples(r.input?))))?,
        LogType::RegressLog(log) => log.request.and_then(|r| Some((r.model_spec, examples(r.input?))))?,
        LogType::MultiInferenceLog(log) => {
            log.request.and_then(|r| Some((r.tasks.into_iter().next()?.model_spec, examples(r.input?))))?
        }
    };
    let signature_name = spec.map(|spec| spec.signature_name).filter(|name| !name.is_empty());
    Some(feed.map(|feed| Feed { signature_name, ..feed }))
}

fn examples(input: Input) -> Result<Feed> {
    match input.kind {
        Some(Kind::ExampleList(list)) => serialised(&list.examples),
        Some(Kind::ExampleListWithContext(mut list)) => {
            let context = list.context.and_then(|context| context.features).unwrap_or_default();
            for example in &mut list.examples {
                let own = example.features.replace(context.clone()).unwrap_or_default();
                example.features.get_or_insert_default().feature.extend(own.feature);
            }
            serialised(&list.examples)
        }
        None => bail!("a request has no examples"),
    }
}

pub(crate) fn serialised(examples: &[Example]) -> Result<Feed> {
    Ok(Feed::from_iter([(UNNAMED, Tensor::strings(&[examples.len()], examples.iter().map(Message::encode_to_vec))?)]))
}

fn joined(requests: Vec<Result<Feed>>) -> Result<Feed> {
    // A request that names no signature asks for the default one.
    let is_named = requests.iter().flatten().any(|request| request.signature_name.is_some());
    let mut all = Joiner::default();
    let mut first_names = None;
    for (number, request) in (1..).zip(requests) {
        let added = request.and_then(|mut request| {
            if is_named {
                request.signature_name.get_or_insert_with(|| "serving_default".into());
            }
            let names: Vec<_> = request.names().map(String::from).collect();
            all.add(request)?;
            ensure!(
                *first_names.get_or_insert_with(|| names.clone()) == names,
                "its inputs are not those of the first"
            );
            Ok(())
        });
        added.map_err(|error| error.context(format_args!("request {number}")))?;
    }
    Ok(all.finish())
}
