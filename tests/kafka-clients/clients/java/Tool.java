import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.utils.internals.Exit;

/** Runs the main class of one of Kafka's tools as its script would, but in this JVM. */
final class Tool {
    record Outcome(int status, String stdout, String stderr) {}

    static Outcome run(String tool, List<String> words, String input) throws ReflectiveOperationException {
        var main = Class.forName("org.apache.kafka.tools." + tool).getMethod("main", String[].class);
        var status = new CompletableFuture<Integer>();
        var hooks = new CopyOnWriteArrayList<Runnable>();
        Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));
        Exit.setExitProcedure((code, message) -> {
            status.complete(code);
            // An exit never returns, and an exception would run the tool's handlers.
            while (true) {
                LockSupport.park();
            }
        });

        var log = System.err;
        var stdout = new ByteArrayOutputStream();
        var stderr = new ByteArrayOutputStream();
        System.setIn(new ByteArrayInputStream(input.getBytes(UTF_8)));
        System.setOut(new PrintStream(stdout, true, UTF_8));
        System.setErr(new PrintStream(stderr, true, UTF_8));
        try {
            new Thread(() -> {
                try {
                    main.invoke(null, (Object) words.toArray(String[]::new));
                    status.complete(0);
                } catch (ReflectiveOperationException error) {
                    (error.getCause() == null ? error : error.getCause()).printStackTrace();
                    status.complete(1);
                }
            }).start();
            int code = status.join();
            hooks.forEach(Runnable::run);
            return new Outcome(code, stdout.toString(UTF_8), stderr.toString(UTF_8));
        } finally {
            System.setOut(log);
            System.setErr(log);
        }
    }
}
