import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.InvalidStateStoreException;
import org.apache.kafka.streams.state.QueryableStoreTypes;

/** One run of a Streams application. */
final class RunningStream {
    private final KafkaStreams streams;

    RunningStream(Topology topology, Arguments it) {
        streams = new KafkaStreams(topology, it.properties(Map.of("application.id", it.group())));
        streams.start();
    }

    void check() {
        if (!streams.state().isRunningOrRebalancing()) {
            throw new IllegalStateException("the application is in the state " + streams.state());
        }
    }

    /** Null while the application rebalances or restores. */
    Map<Object, Object> contents(String store) {
        check();
        var query = StoreQueryParameters.fromNameAndType(store, QueryableStoreTypes.keyValueStore());
        try (var entries = streams.store(query).all()) {
            var contents = new HashMap<Object, Object>();
            entries.forEachRemaining(entry -> contents.put(entry.key, entry.value));
            return contents;
        } catch (InvalidStateStoreException notYet) {
            return null;
        }
    }

    /** Leaves the group, or else the next start would wait for this member's session to end. */
    void stop() {
        check();
        streams.close(CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
    }
}
