package flink;

import static flink.Events.*;

import java.time.Duration;
import org.apache.flink.api.common.functions.*;
import org.apache.flink.api.common.state.*;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.*;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.co.ProcessJoinFunction;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.*;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The twins of the jobs in jobs/workloads.go. Each gives rows of up to four integers. */
final class Jobs {
  static final Duration HOUR = Duration.ofHours(1);
  /** The slots that every job's events start with. What follows them differs. */
  static final int KEY = 0, TS = 1;

  static DataStream<long[]> tumbling(Events events) {
    return keyed(events.read("user_id", "ts", "price"))
        .window(TumblingEventTimeWindows.of(HOUR))
        .aggregate(new CountAndSum(), new TotalsRow(), LONGS, LONGS);
  }

  static DataStream<long[]> sliding(Events events) {
    return count(keyed(only(PV, events.read("item_id", "ts", "behavior")))
        .window(SlidingEventTimeWindows.of(HOUR, Duration.ofMinutes(5))));
  }

  static DataStream<long[]> session(Events events) {
    return count(keyed(events.read("user_id", "ts")).window(EventTimeSessionWindows.withGap(Duration.ofMinutes(30))));
  }

  static DataStream<long[]> dedup(Events events) {
    return events.read("user_id", "item_id", "ts")
        .keyBy(e -> Tuple2.of(e[0], e[1]), Types.<Tuple2<Long, Long>>TUPLE(Types.LONG, Types.LONG))
        .process(new First(), LONGS);
  }

  static DataStream<long[]> join(Events events) {
    var all = events.read("user_id", "ts", "behavior", "item_id");
    return keyed(only(PV, all)).intervalJoin(keyed(only(BUY, all))).between(Duration.ZERO, HOUR)
        .process(new PairRow(), LONGS);
  }

  static KeyedStream<long[], Long> keyed(DataStream<long[]> events) { return events.keyBy(e -> e[KEY], Types.LONG); }

  /** With the source's parallelism, the filter is chained to it and costs no exchange. */
  static DataStream<long[]> only(int behavior, DataStream<long[]> events) {
    return events.filter(e -> e[2] == behavior).setParallelism(1);
  }

  static DataStream<long[]> count(WindowedStream<long[], Long, TimeWindow> windows) {
    return windows.aggregate(new Count(), new CountRow(), LONGS, LONGS);
  }

  /** Accumulators change in place, so that no event boxes a number. */
  static final class Count implements AggregateFunction<long[], long[], long[]> {
    @Override public long[] createAccumulator() { return new long[1]; }
    @Override public long[] add(long[] e, long[] acc) { acc[0]++; return acc; }
    @Override public long[] merge(long[] acc, long[] other) { acc[0] += other[0]; return acc; }
    @Override public long[] getResult(long[] acc) { return acc; }
  }

  static final class CountAndSum implements AggregateFunction<long[], long[], long[]> {
    @Override public long[] createAccumulator() { return new long[2]; }
    @Override public long[] add(long[] e, long[] acc) { return plus(acc, 1, e[2]); }
    @Override public long[] merge(long[] acc, long[] other) { return plus(acc, other[0], other[1]); }
    @Override public long[] getResult(long[] acc) { return acc; }

    private static long[] plus(long[] acc, long count, long price) {
      acc[0] += count;
      acc[1] = bits(real(acc[1]) + real(price));
      return acc;
    }
  }

  static final class CountRow implements WindowFunction<long[], long[], Long, TimeWindow> {
    private final long[] row = new long[4];

    @Override public void apply(Long key, TimeWindow w, Iterable<long[]> acc, Collector<long[]> out) {
      out.collect(fill(row, key, w.getStart(), w.getEnd(), acc.iterator().next()[0]));
    }
  }

  static final class TotalsRow implements WindowFunction<long[], long[], Long, TimeWindow> {
    private final long[] row = new long[4];

    @Override public void apply(Long key, TimeWindow w, Iterable<long[]> acc, Collector<long[]> out) {
      long[] totals = acc.iterator().next();
      out.collect(fill(row, key, w.getEnd(), totals[0], Math.round(real(totals[1]) * 100)));
    }
  }

  static final class PairRow extends ProcessJoinFunction<long[], long[], long[]> {
    private static final int ITEM = 3;
    private final long[] row = new long[4];

    @Override public void processElement(long[] view, long[] buy, Context ctx, Collector<long[]> out) {
      out.collect(fill(row, view[KEY], view[ITEM], buy[ITEM], buy[TS] - view[TS]));
    }
  }

  static long[] fill(long[] row, long a, long b, long c, long d) {
    row[0] = a; row[1] = b; row[2] = c; row[3] = d;
    return row;
  }

  /**
   * Passes an event on if it is at least an hour after the last one that passed. The timer only
   * frees state: were it to decide, results would depend on when watermarks happen to be sent.
   */
  static final class First extends KeyedProcessFunction<Tuple2<Long, Long>, long[], long[]> {
    private transient ValueState<Long> quietUntil;

    @Override public void open(OpenContext c) {
      quietUntil = getRuntimeContext().getState(new ValueStateDescriptor<>("until", Types.LONG));
    }

    @Override public void processElement(long[] e, Context ctx, Collector<long[]> out) throws Exception {
      long ts = e[2];
      Long until = quietUntil.value();
      if (until != null && ts < until) return;
      if (until != null) ctx.timerService().deleteEventTimeTimer(until);
      until = ts + HOUR.toMillis();
      quietUntil.update(until);
      ctx.timerService().registerEventTimeTimer(until);
      out.collect(e);
    }

    @Override public void onTimer(long time, OnTimerContext ctx, Collector<long[]> out) { quietUntil.clear(); }
  }
}
