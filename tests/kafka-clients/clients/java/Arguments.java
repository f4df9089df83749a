import java.util.List;
import java.util.Map;
import java.util.Properties;

/** Each call takes some of these. */
record Arguments(
        Map<String, String> settings,
        String topic,
        String output,
        String group,
        String protocol,
        int count,
        int partition,
        long offset,
        String metadata,
        String codec,
        boolean idempotent,
        Map<String, String> configs,
        List<Text> records,
        String tool,
        List<String> words,
        String input) {

    record Text(String key, String value, List<List<String>> headers) {}

    /** The address and the login, with these settings besides. */
    Properties properties(Map<String, String> own) {
        var properties = new Properties();
        properties.putAll(settings);
        properties.putAll(own);
        return properties;
    }
}
