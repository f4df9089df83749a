import java.time.Duration;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.StreamJoined;

/**
 * A stateful Streams application. It counts the words of GROUP-lines into GROUP-counts, and joins each with the tags
 * that GROUP-tags has for that word within an hour into GROUP-tagged.
 */
final class WordCount {
    static final String STORE = "counts";

    static Topology topology(Arguments it) {
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        var words = WordStream.words(builder, it.group() + "-lines");
        words.groupByKey(Grouped.with(text, text))
                .count(Materialized.as(STORE))
                .toStream()
                .mapValues(count -> count.toString())
                .to(it.group() + "-counts", Produced.with(text, text));
        words.join(
                        builder.stream(it.group() + "-tags", Consumed.with(text, text)),
                        (line, tag) -> line + " " + tag,
                        JoinWindows.ofTimeDifferenceWithNoGrace(Duration.ofHours(1)),
                        StreamJoined.with(text, text, text).withStoreName("tags"))
                .to(it.group() + "-tagged", Produced.with(text, text));
        return builder.build();
    }
}
