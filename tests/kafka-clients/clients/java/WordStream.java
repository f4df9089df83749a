import java.util.List;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;

/** A stateless Streams application: it turns each word of a line into a record from that word to the line's key. */
final class WordStream {
    static Topology topology(Arguments it) {
        var builder = new StreamsBuilder();
        words(builder, it.topic()).to(it.output(), Produced.with(Serdes.String(), Serdes.String()));
        return builder.build();
    }

    static KStream<String, String> words(StreamsBuilder builder, String lines) {
        var text = Serdes.String();
        return builder.stream(lines, Consumed.with(text, text))
                .flatMapValues(line -> List.of(line.split(" ")))
                .map((key, word) -> KeyValue.pair(word, key))
                .repartition(Repartitioned.with(text, text).withName("words"));
    }
}
