//! The clients that Kafka 4 would not serve. Ottla gives them as a broker's setting, to one who asks for it by name.

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ids::{BrokerId, Timestamp};
use serde::Deserialize;

use super::{Kafka, KafkaError};

const KEY: &str = "ottla.old.clients";
const BROKER_RESOURCE: i8 = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct OldClient {
    pub client: String,
    pub address: String,
    pub request: String,
    pub version: i16,
    pub last_seen: Timestamp,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Value {
    Client(OldClient),
    Since { since: Timestamp },
}

impl Kafka {
    /// With the time that the list goes back to. `None` from a broker that keeps no such list.
    pub async fn old_clients(
        &self,
        id: BrokerId,
        address: &str,
    ) -> Result<Option<(Timestamp, Vec<OldClient>)>, KafkaError> {
        let broker = self.broker(address, 0).await?;
        let Ok(version) = broker.version::<DescribeConfigsRequest>(1..=2) else { return Ok(None) };
        let resource = DescribeConfigsResource::default()
            .with_resource_type(BROKER_RESOURCE)
            .with_resource_name(id.to_string().into())
            .with_configuration_keys(Some(vec![StrBytes::from_static_str(KEY)]));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let (mut start, mut clients) = (None, Vec::new());
        for result in broker.call(&request, version).await?.results {
            KafkaError::check("DescribeConfigs", result.error_code)?;
            for entry in result.configs.iter().filter(|entry| &*entry.name == KEY) {
                match serde_json::from_str(entry.value.as_deref().unwrap_or_default()) {
                    Ok(Value::Client(client)) => clients.push(client),
                    Ok(Value::Since { since }) => start = Some(since),
                    Err(_) => return Ok(None),
                }
            }
        }
        Ok(start.map(|since| (since, clients)))
    }
}
