package testservers

import (
	"crypto/rand"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/stretchr/testify/require"
)

const (
	envS3 = "TESTSERVERS_S3" // set by integration/run

	s3Key, s3Secret = "tester", "tester-secret" // as in integration/run
)

// S3 returns the path, s3://name, of an empty bucket that belongs to the test alone. It
// replaces all AWS settings in the environment, so the test cannot be parallel, can
// have one such server at a time, and never reaches AWS.
func S3(t testing.TB) string {
	t.Helper()
	var endpoint string
	if Real() {
		endpoint = setting(t, envS3)
	} else {
		fake := httptest.NewServer(gofakes3.New(s3mem.New()).Server())
		t.Cleanup(fake.Close)
		endpoint = fake.URL
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_ENDPOINT_URL", endpoint)
	t.Setenv("AWS_ACCESS_KEY_ID", s3Key)
	t.Setenv("AWS_SECRET_ACCESS_KEY", s3Secret)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)

	bucket := "test-" + strings.ToLower(rand.Text())
	_, err := S3Client(t).CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &bucket})
	require.NoError(t, err)
	return "s3://" + bucket
}

// S3Client returns a client of the server that [S3] set up.
func S3Client(t testing.TB) *s3.Client {
	t.Helper()
	require.Equal(t, s3Key, os.Getenv("AWS_ACCESS_KEY_ID"), "call S3 first")
	return s3.New(s3.Options{
		BaseEndpoint: new(os.Getenv("AWS_ENDPOINT_URL")), UsePathStyle: true, Region: "us-east-1",
		Credentials: credentials.NewStaticCredentialsProvider(s3Key, s3Secret, ""),
	})
}
