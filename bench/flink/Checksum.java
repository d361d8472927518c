package flink;

import static flink.Events.real;

import org.apache.flink.api.connector.sink2.*;

/** Discards rows but sums each column ('i' integer, 'f' float; nulls are skipped). */
record Checksum(String view, String columns) implements Sink<long[]> {
  @Override public SinkWriter<long[]> createWriter(WriterInitContext c) {
    char[] type = columns.toCharArray();
    return new SinkWriter<>() {
      final long[] ints = new long[type.length];
      final double[] floats = new double[type.length];
      long rows;

      @Override public void write(long[] row, Context ignored) {
        if (++rows < 1 << 16 || rows % 1024 == 0) Bench.sawRow();
        for (int i = 0; i < row.length; i++) {
          if (type[i] == 'i') ints[i] += row[i];
          else if (!Double.isNaN(real(row[i]))) floats[i] += real(row[i]);
        }
      }

      @Override public void flush(boolean endOfInput) {}
      @Override public void close() { Bench.addChecksum(view, rows, type, ints, floats); }
    };
  }
}
