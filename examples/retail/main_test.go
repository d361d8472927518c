package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/cli"
)

func command(t *testing.T, jobs []cli.Job, args ...string) string {
	var stdout, stderr strings.Builder
	require.Zero(t, cli.Run(t.Context(), append([]string{"retail"}, args...), &stdout, &stderr, jobs...), "%s", &stderr)
	return stdout.String()
}

func TestOrdersAreDistinctInvoices(t *testing.T) {
	const header = "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country\n"
	data, input := t.TempDir(), t.TempDir()
	run := func(name, lines string) {
		require.NoError(t, os.WriteFile(filepath.Join(input, name), []byte(header+lines), 0o600))
		command(t, []cli.Job{job}, "run", "--data", data, "--input", input)
	}
	run("a.csv", `100,10A,TEAPOT,1,2020-01-05 09:00:00,99.0,7.0,France
101,10A,TEAPOT,2,2020-02-10 09:00:00,10.0,7.0,France
101,11,"CUP, BLUE",4,2020-02-10 09:00:00,2.5,7.0,France
102,11,"CUP, BLUE",1,2020-02-27 10:00:00,2.5,,France
103,11,"CUP, BLUE",2,2020-02-28 11:00:00,2.5,7.0,France
104,12,,1,2020-02-28 11:00:00,8.0,8.0,Spain
105,12,SPOON,1,2020-02-28 11:00:00,1.0,7.0,France
`)
	// Invoice 103 goes on in the next run.
	run("b.csv", `103,10A,TEAPOT,1,2020-02-28 11:01:00,10.0,7.0,France
C106,12,SPOON,-1,2020-02-29 12:00:00,8.0,8.0,Spain
`)
	require.Equal(t, `{"customer_id":7,"orders_7d":2,"orders_30d":3,"spend_7d":16,"spend_30d":46}
{"customer_id":8,"orders_7d":2,"orders_30d":2,"spend_7d":0,"spend_30d":0}
`, command(t, nil, "get", "--data", data, "--view", "customer", "7", "8"), "read without the job's code")
}
