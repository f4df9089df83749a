import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.GroupListing;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;

/** The calls of the admin client. */
record AdminCalls(Admin admin, Arguments it) {
    static Object call(String name, Arguments it) throws InterruptedException, ExecutionException {
        try (var admin = Admin.create(it.properties(Map.of()))) {
            return new AdminCalls(admin, it).call(name);
        }
    }

    private Object call(String name) throws InterruptedException, ExecutionException {
        return switch (name) {
            case "topics" -> topics();
            case "brokers" -> admin.describeCluster().nodes().get().stream()
                    .map(node -> node.host() + ":" + node.port())
                    .toList();
            case "createTopic" -> {
                var topic = new NewTopic(it.topic(), Optional.of(it.count()), Optional.empty()).configs(it.configs());
                yield admin.createTopics(List.of(topic)).all().get();
            }
            case "growTopic" ->
                admin.createPartitions(Map.of(it.topic(), NewPartitions.increaseTo(it.count()))).all().get();
            case "deleteTopic" -> admin.deleteTopics(List.of(it.topic())).all().get();
            case "configs" -> {
                var configs = new HashMap<String, String>();
                var described = admin.describeConfigs(List.of(resource())).all().get().get(resource());
                described.entries().forEach(entry -> configs.put(entry.name(), entry.value()));
                yield configs;
            }
            case "setConfigs" -> {
                var changes = it.configs().entrySet().stream()
                        .map(config -> new ConfigEntry(config.getKey(), config.getValue()))
                        .map(entry -> new AlterConfigOp(entry, AlterConfigOp.OpType.SET))
                        .toList();
                yield admin.incrementalAlterConfigs(Map.of(resource(), changes)).all().get();
            }
            case "deleteRecords" ->
                admin.deleteRecords(Map.of(partition(), RecordsToDelete.beforeOffset(it.offset()))).all().get();
            case "groups" -> admin.listGroups().all().get().stream().map(GroupListing::groupId).toList();
            case "groupState" ->
                admin.describeConsumerGroups(List.of(it.group())).all().get().get(it.group()).groupState().toString();
            case "coordinator" ->
                admin.describeClassicGroups(List.of(it.group())).all().get().get(it.group()).coordinator().id();
            case "commit" -> {
                var offset = new OffsetAndMetadata(it.offset(), it.metadata());
                yield admin.alterConsumerGroupOffsets(it.group(), Map.of(partition(), offset)).all().get();
            }
            case "committed" -> offsets().entrySet().stream()
                    .map(entry -> List.of(entry.getKey().partition(), entry.getValue().offset()))
                    .toList();
            case "commitMetadata" -> offsets().get(partition()).metadata();
            case "deleteGroup" -> admin.deleteConsumerGroups(List.of(it.group())).all().get();
            default -> throw new IllegalArgumentException("no call is named " + name);
        };
    }

    private Map<String, Integer> topics() throws InterruptedException, ExecutionException {
        var counts = new HashMap<String, Integer>();
        for (var topic : admin.describeTopics(admin.listTopics().names().get()).topicNameValues().entrySet()) {
            try {
                counts.put(topic.getKey(), topic.getValue().get().partitions().size());
            } catch (ExecutionException error) {
                // It may have been deleted since it was listed.
                if (!(error.getCause() instanceof UnknownTopicOrPartitionException)) {
                    throw error;
                }
            }
        }
        return counts;
    }

    private Map<TopicPartition, OffsetAndMetadata> offsets() throws InterruptedException, ExecutionException {
        return admin.listConsumerGroupOffsets(it.group()).partitionsToOffsetAndMetadata().get();
    }

    private ConfigResource resource() {
        return new ConfigResource(ConfigResource.Type.TOPIC, it.topic());
    }

    private TopicPartition partition() {
        return new TopicPartition(it.topic(), it.partition());
    }
}
