import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.Stores;

/** Counts the first topic's values by their last digit, and writes each new count to the second. */
final class StreamsCounter {
    public static void main(String[] args) {
        Driver driver = new Driver(args);
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        builder.stream(driver.topics.get(0), Consumed.with(text, text))
            .groupBy((key, value) -> value.substring(value.length() - 1), Grouped.with(text, text))
            .count(Materialized.<String, Long>as(Stores.inMemoryKeyValueStore("counts")).withCachingDisabled())
            .toStream()
            .mapValues(count -> Long.toString(count))
            .to(driver.topics.get(1), Produced.with(text, text));
        try (var streams = new KafkaStreams(builder.build(), driver.properties)) {
            streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.REPLACE_THREAD);
            streams.start();
            driver.consume(Driver::idle, () -> {});
        }
    }
}
