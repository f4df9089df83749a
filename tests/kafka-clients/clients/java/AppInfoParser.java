package org.apache.kafka.common.utils;

/** The file connectors of 4.3 ask this class for their version, and Kafka 4.4 has moved it. It can go with their pin. */
public final class AppInfoParser {
    private AppInfoParser() {}

    public static String getVersion() {
        return "4.3.1";
    }
}
