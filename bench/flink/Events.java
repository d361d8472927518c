package flink;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.SimpleStreamFormat;
import org.apache.flink.core.fs.*;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.*;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * The input of every job. Events, state and rows are all long[] (doubles as their bits): Flink's
 * cheapest built-in serializer, with no reflection and no Kryo.
 */
record Events(StreamExecutionEnvironment env, String file) {
  static final TypeInformation<long[]> LONGS = PrimitiveArrayTypeInfo.LONG_PRIMITIVE_ARRAY_TYPE_INFO;
  /** Behaviors. */
  static final int PV = 0, CART = 1, BUY = 2, FAV = 4;

  /**
   * Reads the named fields into the slots of an array, in that order, and skips the others. There
   * is one reader, because byte-range splits of a time-ordered file would be days out of order.
   */
  DataStream<long[]> read(String... fields) {
    var format = new JsonLines(List.of(fields));
    int ts = format.ts;
    var watermarks = WatermarkStrategy.<long[]>forBoundedOutOfOrderness(Duration.ofSeconds(5))
        .withTimestampAssigner((e, ignored) -> { Bench.countEvent(); return e[ts]; });
    var source = FileSource.forRecordStreamFormat(format, new Path(file)).build();
    return env.fromSource(source, watermarks, "events").setParallelism(1);
  }

  /** One Jackson streaming parser over the whole file: no lines, strings or trees are built. */
  static final class JsonLines extends SimpleStreamFormat<long[]> {
    final int width, user, item, behavior, price, ts;

    JsonLines(List<String> fields) {
      width = fields.size();
      user = fields.indexOf("user_id");
      item = fields.indexOf("item_id");
      behavior = fields.indexOf("behavior");
      price = fields.indexOf("price");
      ts = fields.indexOf("ts");
    }

    @Override public TypeInformation<long[]> getProducedType() { return LONGS; }

    @Override public Reader<long[]> createReader(Configuration c, FSDataInputStream in) throws IOException {
      JsonParser p = JsonFactory.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build().createParser(in);
      return new Reader<>() {
        @Override public long[] read() throws IOException {
          if (p.nextToken() == null) return null;
          long[] e = new long[width];
          for (String field; (field = p.nextFieldName()) != null; ) {
            p.nextToken();
            switch (field) {
              case "user_id" -> { if (user >= 0) e[user] = p.getLongValue(); }
              case "item_id" -> { if (item >= 0) e[item] = p.getLongValue(); }
              case "behavior" -> { if (behavior >= 0) e[behavior] = behavior(p); }
              case "price" -> { if (price >= 0) e[price] = bits(p.getDoubleValue()); }
              case "ts" -> e[ts] = p.getLongValue();
              default -> p.skipChildren();
            }
          }
          return e;
        }

        @Override public void close() throws IOException { p.close(); }
      };
    }

    static int behavior(JsonParser p) throws IOException {
      return switch (p.getTextCharacters()[p.getTextOffset()]) {
        case 'p' -> PV; case 'c' -> CART; case 'b' -> BUY; default -> FAV;
      };
    }
  }

  static long bits(double d) { return Double.doubleToRawLongBits(d); }
  static double real(long bits) { return Double.longBitsToDouble(bits); }
}
