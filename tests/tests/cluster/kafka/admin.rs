//! An admin client for the stories about topics and their settings.

use corelog_tests::{KafkaWire, World};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    CreateTopicsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};

/// A type of resource, and a name.
pub type Resource<'a> = (i8, &'a str);

pub const ORDERS: Resource = (2, super::TOPIC);
pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
pub const APPEND: i8 = 2;
pub const SUBTRACT: i8 = 3;

pub struct Admin<'a> {
    world: &'a World,
    wire: KafkaWire,
    pub validate_only: bool,
}

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn outcome(code: i16) -> Result<(), Kafka> {
    Kafka::try_from_code(code).map_or(Ok(()), Err)
}

/// With the default numbers of partitions and replicas.
pub fn topic(name: &str, settings: &[(&str, &str)]) -> CreatableTopic {
    let config = |&(name, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    let topic = CreatableTopic::default().with_name(TopicName(text(name))).with_num_partitions(-1);
    topic.with_replication_factor(-1).with_configs(settings.iter().map(config).collect())
}

impl<'a> Admin<'a> {
    pub fn connect(world: &'a World, node: u32) -> Self {
        let address = world.config(node).kafka.as_ref().unwrap().listen.to_string();
        Self { world, wire: world.ok(KafkaWire::open(&world.io(), &address)), validate_only: false }
    }

    pub fn call<R: Request>(&mut self, request: R, version: i16) -> R::Response {
        self.world.ok(self.wire.call(&request, version))
    }

    pub fn create(&mut self, topic: CreatableTopic) -> Result<(), Kafka> {
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_validate_only(self.validate_only);
        outcome(self.call(request, 7).topics[0].error_code)
    }

    pub fn alter(&mut self, (kind, name): Resource, changes: &[(&str, i8, &str)]) -> Result<(), Kafka> {
        let change = |&(name, operation, value): &(&str, i8, &str)| {
            AlterableConfig::default()
                .with_name(text(name))
                .with_config_operation(operation)
                .with_value(Some(text(value)))
        };
        let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
        let resources = vec![resource.with_configs(changes.iter().map(change).collect())];
        let request = IncrementalAlterConfigsRequest::default().with_resources(resources);
        outcome(self.call(request.with_validate_only(self.validate_only), 1).responses[0].error_code)
    }

    pub fn describe(&mut self, (kind, name): Resource, version: i16) -> Vec<DescribeConfigsResourceResult> {
        let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)]);
        let result = self.call(request.with_include_synonyms(true), version).results.remove(0);
        assert_eq!(outcome(result.error_code), Ok(()));
        result.configs
    }

    /// The settings whose values come from this source, as `name=value`.
    pub fn with_source(&mut self, resource: Resource, source: i8) -> Vec<String> {
        let found = self.describe(resource, 4).into_iter().filter(|it| it.config_source == source);
        found.map(|it| format!("{}={}", it.name, it.value.unwrap())).collect()
    }

    /// The settings that a topic has been given.
    pub fn declared(&mut self, topic: &str) -> Vec<String> {
        self.with_source((ORDERS.0, topic), 1)
    }
}
