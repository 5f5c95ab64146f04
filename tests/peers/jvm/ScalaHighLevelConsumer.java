import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.List;
import kafka.consumer.Consumer;
import kafka.consumer.ConsumerConfig;
import kafka.consumer.ConsumerIterator;
import kafka.consumer.ConsumerTimeoutException;
import kafka.consumer.Whitelist;
import kafka.utils.Pool;
import scala.collection.JavaConversions;

/**
 * The consumer that finds its group in ZooKeeper, with one thread for each topic or `threads` of them. With
 * `whitelist` it subscribes by that pattern.
 */
@SuppressWarnings("deprecation")
final class ScalaHighLevelConsumer {
    public static void main(String[] args) throws ReflectiveOperationException {
        Driver driver = new Driver(args);
        int count = Integer.parseInt(driver.properties.getProperty("threads", "1"));
        String whitelist = driver.properties.getProperty("whitelist");
        // The streams are read in turn, so an idle one must not hold up the others.
        driver.properties.put("consumer.timeout.ms", count * driver.topics.size() > 1 ? "1" : "50");
        var connector = Consumer.createJavaConsumerConnector(new ConsumerConfig(driver.properties));
        var threads = new java.util.HashMap<String, Integer>();
        driver.topics.forEach(topic -> threads.put(topic, count));
        var opened = whitelist == null
                ? connector.createMessageStreams(threads).values().stream().flatMap(List::stream)
                : connector.createMessageStreamsByFilter(new Whitelist(whitelist), count).stream();
        var streams = opened.map(stream -> stream.iterator()).toList();
        Object underlying = field(connector, "underlying");
        driver.consume(() -> {
            driver.assigned(assignment(underlying));
            streams.forEach(stream -> step(driver, stream));
        }, connector::commitOffsets);
        connector.shutdown();
    }

    private static void step(Driver driver, ConsumerIterator<byte[], byte[]> stream) {
        if (!driver.wantsMore()) {
            Driver.idle();
            return;
        }
        try {
            var record = stream.next();
            driver.record(record.topic(), record.partition(), record.offset(), record.key(), record.message());
        } catch (ConsumerTimeoutException nothingYet) {
            Thread.yield();
        }
    }

    /** 0.8 has no call that tells the assignment. */
    private static List<String> assignment(Object connector) {
        Pool<?, ?> registry = (Pool<?, ?>) field(connector, "topicRegistry");
        List<String> partitions = new ArrayList<>();
        for (var topic : JavaConversions.asJavaIterable(registry)) {
            JavaConversions.asJavaIterable((Pool<?, ?>) topic._2()).forEach(p -> partitions.add(topic._1() + ":" + p._1()));
        }
        return partitions;
    }

    private static Object field(Object owner, String name) {
        try {
            for (Field field : owner.getClass().getDeclaredFields()) {
                // Scala puts the class's name before that of a field which closures use.
                if (field.getName().endsWith(name)) {
                    field.setAccessible(true);
                    return field.get(owner);
                }
            }
            throw new NoSuchFieldException(name);
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }
}
