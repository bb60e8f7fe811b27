// An ASP.NET service with four planted faults, and the load that shows them. See docs/tutorial.md.
// Usage: Bookstore serve [fixed]    prints "ready URL", and serves on the loopback address
//        Bookstore load URL         sends requests until it is ended
using System.Globalization;
using System.Runtime.CompilerServices;
using System.Text;
using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Logging;

if (args is ["load", string url])
{
    await Load.Run(url);
    return;
}

bool isFixed = args.Contains("fixed");
var builder = WebApplication.CreateBuilder();
builder.Logging.ClearProviders();
WebApplication app = builder.Build();
app.Urls.Add("http://127.0.0.1:0");
app.MapGet("/search", (string text) => Catalog.SearchAsync(text));
app.MapGet("/export", () => Reports.ExportAsync());
app.MapGet("/order", (string quantities) => Orders.PlaceAsync(quantities, isFixed));
app.MapGet("/stock", () => Warehouse.CountStockAsync(isFixed));
app.Lifetime.ApplicationStarted.Register(() => Console.WriteLine($"ready {app.Urls.First()}"));
Catalog.IsFixed = isFixed;
app.Run();

static class Catalog
{
    public static bool IsFixed;
    static readonly string[] Titles =
        Enumerable.Range(0, 1500).Select(i => $"The {i * 7919 % 1000}th book of volume {i}").ToArray();

    public static async Task<string> SearchAsync(string text)
    {
        await Task.Delay(1); // Stands for a database call.
        return IsFixed ? Titles.FirstOrDefault(title => title.Contains(text)) ?? "" : ClosestTitle(text);
    }

    // Fault 1: every search measures its edit distance to every title.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static string ClosestTitle(string text)
    {
        (string Title, int Distance) best = ("", int.MaxValue);
        int[] row = new int[text.Length + 1];
        foreach (string title in Titles)
        {
            for (int j = 0; j < row.Length; j++) row[j] = j;
            foreach (char letter in title)
            {
                int diagonal = row[0]++;
                for (int j = 1; j < row.Length; j++)
                {
                    int replace = diagonal + (letter == text[j - 1] ? 0 : 1);
                    diagonal = row[j];
                    row[j] = Math.Min(replace, Math.Min(row[j], row[j - 1]) + 1);
                }
            }
            if (row[^1] < best.Distance) best = (title, row[^1]);
        }
        return best.Title;
    }
}

static class Reports
{
    public static async Task<int> ExportAsync()
    {
        await Task.Yield();
        return BuildOrdersCsv();
    }

    // Fault 2: every export takes a new 2 MB buffer, which goes to the large object heap.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static int BuildOrdersCsv()
    {
        byte[] buffer = new byte[2_000_000];
        int length = 0;
        for (int order = 0; order < 300; order++)
            length += Encoding.UTF8.GetBytes($"{order},book {order % 17},{order * 3}\n", buffer.AsSpan(length));
        return length;
    }
}

static class Orders
{
    public static async Task<int> PlaceAsync(string quantities, bool isFixed)
    {
        await Task.Yield();
        return quantities.Split(',').Sum(text => isFixed ? (int.TryParse(text, out int n) ? n : 0) : ParseQuantity(text));
    }

    // Fault 3: an exception is the test for a number.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static int ParseQuantity(string text)
    {
        try
        {
            return int.Parse(text, CultureInfo.InvariantCulture);
        }
        catch (FormatException)
        {
            return 0;
        }
    }
}

static class Warehouse
{
    // Fault 4: the shelves are asked one after another.
    public static async Task<int> CountStockAsync(bool isFixed)
    {
        if (isFixed) return (await Task.WhenAll(Enumerable.Range(0, 12).Select(AskShelfAsync))).Sum();
        int total = 0;
        for (int shelf = 0; shelf < 12; shelf++) total += await AskShelfAsync(shelf);
        return total;
    }

    static async Task<int> AskShelfAsync(int shelf)
    {
        await Task.Delay(50); // Stands for a call to another service.
        return shelf;
    }
}

static class Load
{
    static readonly string[] Paths =
    [
        "/search?text=the+fourty+second+book+of+volume+seven",
        "/export",
        "/order?quantities=1,two,3,none,none,none,7,none,none,two,none,none",
    ];

    public static async Task Run(string url)
    {
        using var client = new HttpClient(new SocketsHttpHandler { UseProxy = false }) { BaseAddress = new Uri(url) };
        _ = Task.Run(async () =>
        {
            while (true) await client.GetStringAsync("/stock");
        });
        for (int round = 1; ; round++)
        {
            await Task.WhenAll(Paths.Select(path => client.GetStringAsync(path)));
            if (round == 100) Console.WriteLine("ready");
            await Task.Delay(5);
        }
    }
}
