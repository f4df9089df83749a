import java.util.List;
import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;

/** A stateless Streams application: it turns each word of a line into a record from that word to the line's key. */
final class WordStream {
    private final KafkaStreams streams;

    WordStream(Arguments it) {
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        builder.stream(it.topic(), Consumed.with(text, text))
                .flatMapValues(line -> List.of(line.split(" ")))
                .map((key, word) -> KeyValue.pair(word, key))
                .repartition(Repartitioned.with(text, text).withName("words"))
                .to(it.output(), Produced.with(text, text));
        streams = new KafkaStreams(builder.build(), it.properties(Map.of("application.id", it.group())));
        streams.start();
    }

    void check() {
        if (!streams.state().isRunningOrRebalancing()) {
            throw new IllegalStateException("the application is in the state " + streams.state());
        }
    }

    /** Leaves the group, or else the next start would wait for this member's session to end. */
    void stop() {
        check();
        streams.close(CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
    }
}
