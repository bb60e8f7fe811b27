// A web app that keeps requesting its own page over loopback. It prints "ready" after the first 200 replies.
using System.Runtime.CompilerServices;
using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Logging;

var builder = WebApplication.CreateBuilder();
builder.Logging.ClearProviders();
var app = builder.Build();
app.Urls.Add("http://127.0.0.1:0");
app.MapGet("/", Page.Render);
await app.StartAsync();

using var client = new HttpClient(new SocketsHttpHandler { UseProxy = false });
for (int replies = 1; replies <= 1_000_000; replies++)
{
    await client.GetStringAsync(app.Urls.Single());
    if (replies == 200) Console.WriteLine("ready");
}

static class Page
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static string Render() => string.Join(',', Enumerable.Range(0, 20_000).Select(n => n * n)).Length.ToString();
}
